-- Wake-ups are hints: whoever misses one finds the work at its next poll.

-- A listener that wants wake-ups holds a shared lock on the channel's name.
create or replace function dbos.want_wakeups(channel text, wanted boolean default true)
returns void
language sql as $$
    select case when wanted then pg_advisory_lock_shared(1684172659, hashtext(channel)) end;
    select case when not wanted then pg_advisory_unlock_shared(1684172659, hashtext(channel)) end;
$$;
comment on function dbos.want_wakeups is
'Asks for notifications on dbos_pg_work or dbos_pg_results, or stops asking, for this session.';

-- Postgres cannot prepare a transaction that has notified, and gives no notice of a two-phase
-- commit. So on a server that allows them, a transaction notifies only if it says that it may.
create or replace function dbos._may_notify()
returns boolean
language sql stable as $$
    select coalesce(
        nullif(current_setting('dbos.notify', true), '')::boolean,
        current_setting('max_prepared_transactions') = '0'
    );
$$;

-- Notifying commits take turns on one global lock, so this notifies only if someone asked.
create or replace function dbos._is_wanted(p_channel text)
returns boolean
language sql as $$
    select case
        when not dbos._may_notify() then false
        when pg_try_advisory_lock(1684172659, hashtext(p_channel))
            then not pg_advisory_unlock(1684172659, hashtext(p_channel))
        else true
    end;
$$;

create or replace function dbos._wake_workers()
returns void
language plpgsql as $$
begin
    if dbos._is_wanted('dbos_pg_work') then
        perform pg_notify('dbos_pg_work', '');
    end if;
end;
$$;

-- The payload is the ids as a JSON array, or empty if they are too many to name.
create or replace function dbos._announce_results(p_ids text[])
returns void
language plpgsql as $$
declare
    v_ids text;
begin
    if cardinality(p_ids) > 0 and dbos._is_wanted('dbos_pg_results') then
        v_ids := to_json(p_ids);
        perform pg_notify(
            'dbos_pg_results', case when octet_length(v_ids) < 7900 then v_ids else '' end
        );
    end if;
end;
$$;

-- Tells workers that they may have lost a run. Rare, so it does not ask who listens.
create or replace function dbos._alert_owners()
returns void
language sql as $$
    select pg_notify('dbos_pg_control', 'owners') where dbos._may_notify();
$$;

-- A trigger, because official clients insert their rows directly.
create or replace function dbos._wake_workers_for_new_rows()
returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform dbos._wake_workers()
    from new_rows as workflow
    where workflow.status <> 'PENDING' or workflow.owner_xid is null
    limit 1;
    return null;
end;
$$;

create or replace trigger dbos_pg_wake_workers
after insert on dbos.workflow_status
referencing new table as new_rows
for each statement execute function dbos._wake_workers_for_new_rows();

-- Carrying out bulk actions, a batch at a time. Whoever does so lends only a connection: the
-- workflows, the options and the name in the audit log are those of whoever started the action.

-- Gives waiting items an outcome, and says how many there were. A reason marks them as skipped.
create or replace function dbos._settle_bulk_items(
    p_action_id bigint, p_ids text[], p_outcome text, p_reason text
)
returns integer
language plpgsql as $$
declare
    v_id text;
    v_count integer := 0;
begin
    -- One at a time, and with a test that no partial index fits: else a plan made while the table
    -- was empty may read all that wait.
    foreach v_id in array p_ids loop
        update dbos.bulk_items as item set outcome = p_outcome, reason = left(p_reason, 2000)
        where item.action_id = p_action_id and item.workflow_uuid = v_id
            and coalesce(item.outcome, '') = '';
        v_count := v_count + found::integer;
    end loop;
    return v_count;
end;
$$;

-- Those of these locked workflows that wait their turn in the action, and are as it counted them.
create or replace function dbos._waiting_bulk_items(p_action_id bigint, p_ids text[])
returns text[]
language plpgsql stable as $$
begin
    return array(
        select given.id
        from unnest(p_ids) as given (id)
        where (
            select item.outcome is null and dbos._is_as_counted(item, workflow)
            from dbos.bulk_items as item, dbos.workflow_status as workflow
            where item.action_id = p_action_id and item.workflow_uuid = given.id
                and workflow.workflow_uuid = given.id
        )
    );
end;
$$;

-- Takes all that the management function will ask for. Nothing here waits, so the order in which
-- a batch locks its workflows cannot deadlock. Raises: 55P03.
create or replace function dbos._lock_bulk_item(p_action text, p_id text)
returns dbos.workflow_status
language plpgsql as $$
declare
    v_ids constant text[] := case
        when p_action in ('retry', 'resume') then dbos._family(array[p_id]) else array[p_id]
    end;
begin
    if p_action = 'delete' then
        perform from dbos.workflow_status as workflow
        where workflow.workflow_uuid = p_id
        for update nowait;
    else
        perform from dbos.workflow_status as workflow
        where workflow.workflow_uuid = any(v_ids)
        for no key update nowait;
    end if;
    return (
        select workflow from dbos.workflow_status as workflow where workflow.workflow_uuid = p_id
    );
end;
$$;

-- Calls the management function for a locked workflow. Its audit entries are signed afterwards,
-- since a setting that said whom to name could be set by anyone.
create or replace function dbos._apply_bulk_action(
    p_run dbos.bulk_runs, p_id text, p_dependants text[]
)
returns void
language plpgsql as $$
declare
    v_last_entry constant bigint :=
        (select coalesce(max(entry.entry_id), 0) from dbos.audit_entries as entry);
begin
    case p_run.action
        when 'retry' then perform dbos.retry_workflow(p_id, force => p_run.is_forced);
        when 'cancel' then perform dbos.cancel_workflows(array[p_id]);
        when 'delete' then perform dbos.delete_workflows(array[p_id]);
        else perform dbos.resume_workflows(p_dependants || p_id, only_stopped => true);
    end case;

    update dbos.audit_entries as entry
    set role_name = p_run.role_name,
        login_name = p_run.login_name,
        actor = p_run.actor,
        client = p_run.client,
        client_address = p_run.client_address,
        detail = coalesce(entry.detail, '{}') || jsonb_build_object('bulk_action', p_run.action_id)
    where entry.entry_id > v_last_entry and entry.subject_kind = 'workflow'
        and entry.subject = any(p_id || p_dependants);
end;
$$;

-- Acts on an item or skips it, and likewise the items that go with it. Raises: 55P03.
create or replace function dbos._do_bulk_item(
    p_run dbos.bulk_runs, p_item dbos.bulk_items, out outcome text, out settled integer
)
language plpgsql as $$
declare
    v_id constant text := p_item.workflow_uuid;
    v_row constant dbos.workflow_status := dbos._lock_bulk_item(p_run.action, v_id);
    v_dependants text[];
    v_selected text[] := '{}';
    v_reason text;
begin
    if not dbos._is_as_counted(p_item, v_row) then
        outcome := case when v_row.workflow_uuid is null then 'not_found' else 'changed' end;
        v_reason := dbos._say_mismatch(outcome);
    else
        v_dependants := dbos._bulk_dependants(p_run.action, v_id);
        v_selected := dbos._waiting_bulk_items(p_run.action_id, v_dependants);

        select 'changed', format(
            '%L, which a retry takes along, has changed since the count.', child.workflow_uuid
        ) into outcome, v_reason
        from dbos.workflow_status as child
        where p_run.action = 'retry' and child.workflow_uuid = any(v_dependants)
            and dbos._status_since(child) > p_run.counted_at;
    end if;

    if outcome is null and not p_run.is_forced then
        select caution.outcome, caution.reason into outcome, v_reason
        from dbos._bulk_caution(p_run.action, v_row, v_dependants, v_selected) as caution;
    end if;
    if outcome is null then
        perform dbos._apply_bulk_action(
            p_run, v_id, case p_run.action when 'retry' then v_dependants else v_selected end
        );
        outcome := dbos._done_word(p_run.action);
    end if;

    settled := dbos._settle_bulk_items(p_run.action_id, array[v_id], outcome, v_reason)
        + dbos._settle_bulk_items(
            p_run.action_id, v_selected, outcome, dbos._say_skipped_with(v_id, v_reason)
        );
end;
$$;

-- Raises what a commit would. The rollback leaves the caller's constraints deferred.
create or replace function dbos._check_deferred()
returns void
language plpgsql as $$
begin
    set constraints all immediate;
    raise sqlstate 'DBCHK';
exception when sqlstate 'DBCHK' then
    return;
end;
$$;

-- False while the caller's own writes break a deferred constraint. An item would get the blame.
create or replace function dbos._could_commit()
returns boolean
language plpgsql as $$
begin
    perform dbos._check_deferred();
    return true;
exception when assert_failure or others then
    return false;
end;
$$;

-- Those that go with it wait too, or they would have their turns alone.
create or replace function dbos._put_off_bulk_item(p_run dbos.bulk_runs, p_id text)
returns void
language plpgsql as $$
declare
    v_until constant bigint := dbos._now_ms() + 1000;
    v_ids text[] := array[p_id];
    v_id text;
begin
    begin
        v_ids := v_ids || dbos._bulk_dependants(p_run.action, p_id);
    exception when lock_not_available then
        -- A locked table holds up their turns as well.
        null;
    end;
    -- As in _settle_bulk_items.
    foreach v_id in array v_ids loop
        update dbos.bulk_items as item set busy_until = v_until
        where item.action_id = p_run.action_id and item.workflow_uuid = v_id
            and coalesce(item.outcome, '') = '';
    end loop;
end;
$$;

-- As _do_bulk_item, but what goes wrong stays with the item. A busy one has no outcome.
create or replace function dbos._try_bulk_item(
    p_run dbos.bulk_runs, p_item dbos.bulk_items, out outcome text, out settled integer
)
language plpgsql as $$
declare
    v_started constant timestamptz := clock_timestamp();
begin
    select done.outcome, done.settled into outcome, settled
    from dbos._do_bulk_item(p_run, p_item) as done;
    -- A user's deferred foreign key must refuse its one item, and not the commit of them all.
    perform dbos._check_deferred();
exception
    when lock_not_available or transaction_rollback or insufficient_resources then
        settled := 0;
        perform dbos._put_off_bulk_item(p_run, p_item.workflow_uuid);
    when query_canceled or assert_failure or others then
        -- An item that alone outlasts a statement_timeout would do so in every batch.
        if sqlstate = '57014' and clock_timestamp() - v_started < interval '500 milliseconds' then
            raise;
        end if;
        outcome := 'error';
        settled := dbos._settle_bulk_items(
            p_run.action_id, array[p_item.workflow_uuid], outcome, sqlerrm
        );
end;
$$;

-- The next that has not been tried, or else the busy one that has waited longest. It starts from
-- last_position, since an old snapshot keeps the index entries of those before.
create or replace function dbos._next_bulk_item(p_run dbos.bulk_runs)
returns dbos.bulk_items
language plpgsql stable as $$
begin
    return (
        select item from dbos.bulk_items as item
        where item.action_id = p_run.action_id and item.outcome is null
            and (item.busy_until, item.position) > (0, p_run.last_position)
        order by item.busy_until, item.position
        limit 1
    );
end;
$$;

-- One batch of a locked action. Warnings are off, since the caller may have no right to read them.
-- Locks: the batch's workflows, passing over the busy ones.
create or replace function dbos._do_bulk_batch(p_run dbos.bulk_runs, p_now bigint)
returns void
language plpgsql set lock_timeout = 25 set client_min_messages = error as $$
declare
    v_ends_at constant timestamptz := clock_timestamp() + interval '100 milliseconds';
    v_item dbos.bulk_items;
    v_done record;
begin
    -- Housekeeping comes by every 1.25 s. Time lost beyond that is not made up for.
    p_run.next_at := greatest(p_run.next_at, p_now - 1500);

    -- Each item is a subtransaction, and Postgres slows down past 64 of those.
    for v_turn in 1..50 loop
        v_item := dbos._next_bulk_item(p_run);
        exit when v_item.workflow_uuid is null;
        p_run.next_at := greatest(p_run.next_at, v_item.busy_until);
        exit when p_run.next_at > p_now;

        select tried.* into v_done from dbos._try_bulk_item(p_run, v_item) as tried;
        p_run.last_position := greatest(p_run.last_position, v_item.position);
        p_run.remaining := p_run.remaining - v_done.settled;
        if v_done.settled > 0 then
            p_run.outcomes := p_run.outcomes || jsonb_build_object(
                v_done.outcome,
                coalesce((p_run.outcomes -> v_done.outcome)::integer, 0) + v_done.settled
            );
        end if;
        if v_done.outcome = dbos._done_word(p_run.action) then
            p_run.next_at := p_run.next_at + p_run.pace_ms * v_done.settled;
        end if;
        exit when clock_timestamp() >= v_ends_at;
    end loop;

    update dbos.bulk_runs as run
    -- One that is not spread goes behind the others that are due.
    set next_at = greatest(p_run.next_at, case when run.pace_ms = 0 then p_now end),
        last_position = p_run.last_position,
        remaining = p_run.remaining,
        outcomes = p_run.outcomes,
        ended_at = case when p_run.remaining = 0 then dbos._now_ms() end
    where run.action_id = p_run.action_id;
end;
$$;

-- A batch of the action that has been due longest, or only of the given one. True if more is due.
-- Locks: that action unless it is busy, and as _do_bulk_batch.
create or replace function dbos._advance_bulk_actions(p_now bigint, p_action_id bigint default null)
returns boolean
language plpgsql as $$
declare
    v_run dbos.bulk_runs;
begin
    select run.* into v_run from dbos.bulk_runs as run
    where run.ended_at is null and run.next_at <= p_now
        and (p_action_id is null or run.action_id = p_action_id)
    order by run.next_at
    limit 1
    for no key update skip locked;
    if not found then
        return false;
    elsif not dbos._could_commit() then
        return false;
    end if;

    perform dbos._do_bulk_batch(v_run, p_now);
    return exists (
        select from dbos.bulk_runs as run
        where run.ended_at is null and run.next_at <= p_now
            and (p_action_id is null or run.action_id = p_action_id)
    );
end;
$$;

-- Safe to repeat, and beside workers. Locks: as _advance_bulk_actions. Raises: 22023.
create or replace function dbos.advance_bulk_action(action_id bigint)
returns boolean
language plpgsql as $$
begin
    return dbos._advance_bulk_actions(dbos._now_ms(), (dbos._bulk_run(action_id)).action_id);
end;
$$;
comment on function dbos.advance_bulk_action is
'Does one batch of a bulk action, if one is due, as workers do. True if another is due at once.';

-- Raises: 22023.
create or replace procedure dbos.run_bulk_action(
    action_id bigint,
    timeout interval default null,
    inout status text default null,
    inout outcomes jsonb default null
)
language plpgsql as $$
#variable_conflict use_variable
declare
    v_started constant timestamptz := clock_timestamp();
    v_has_more boolean;
    v_pause double precision;
begin
    commit;
    set transaction isolation level read committed;
    loop
        v_has_more := dbos.advance_bulk_action(action_id);
        select shown.status, shown.outcomes into status, outcomes
        from dbos.bulk_actions as shown
        where shown.action_id = action_id;
        exit when dbos._is_time_up(v_started, timeout) or status <> 'running';
        if v_has_more then
            commit and chain;
        else
            call dbos._pause(v_pause);
        end if;
    end loop;
end;
$$;
comment on procedure dbos.run_bulk_action is
'Carries out a bulk action, with no worker, until it ends or time is up. Not in a transaction.';

-- Suspension. sql/README.md says why no wake-up can be lost.

-- True if what a wait is for has happened. An `outcome` is a `result` that parking does not give.
create or replace function dbos._has_happened(
    p_kind text, p_subject_id text, p_key text, p_offset integer
)
returns boolean
language plpgsql stable as $$
declare
    v_status text;
begin
    case p_kind
        when 'message' then
            return dbos._next_message(p_subject_id, p_key) is not null;
        when 'retry' then
            return coalesce(dbos._retry_at(p_subject_id, p_offset) <= dbos._now_ms(), true);
        when 'event' then
            perform from dbos.workflow_events as event
            where event.workflow_uuid = p_subject_id and event.key = p_key;
            return found;
        when 'reply' then
            perform from dbos.requests as request
            where request.request_id = p_key and request.serialization is null;
            return not found;
        when 'stream' then
            -- A stream may be closed short of the offset.
            return (
                select entry."offset" >= p_offset or entry.value = dbos._close_marker()
                from dbos.streams as entry
                where entry.workflow_uuid = p_subject_id and entry.key = p_key
                order by entry."offset" desc
                limit 1
            ) is true;
        else
            select workflow.status into v_status
            from dbos.workflow_status as workflow
            where workflow.workflow_uuid = p_subject_id;
            return not dbos._is_active(v_status) and (
                p_kind = 'result' or v_status is distinct from 'MAX_RECOVERY_ATTEMPTS_EXCEEDED'
            );
    end case;
end;
$$;

-- The numbers, from 1, of the conditions that hold. Each has kind, id, and perhaps key and offset.
create or replace function dbos.check_conditions(conditions jsonb)
returns setof bigint
language plpgsql stable as $$
begin
    if not dbos._reads_tables() then
        return query select * from dbos._granted_check_conditions(conditions);
        return;
    end if;

    return query
    select given.ordinality
    from rows from (
        jsonb_to_recordset(conditions) as (kind text, id text, key text, "offset" integer)
    ) with ordinality as given
    where dbos._has_happened(given.kind, given.id, given.key, given."offset");
end;
$$;
comment on function dbos.check_conditions is
'Says which of the things that a process waits for have happened.';

-- Unloads one locked run until any of its waits ends.
create or replace function dbos._suspend(p_id text, p_waits jsonb)
returns void
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
    v_wake_at bigint;
    v_has_subject boolean;
begin
    with stored as (
        insert into dbos.waits as wait (
            workflow_uuid, step_id, kind, subject_id, key, stream_offset, awaits_all, until_at
        )
        select
            p_id, given.step_id, given.kind, given.id, given.key, given."offset",
            coalesce(given.awaits_all, false),
            least(
                given.wake_at,
                case when given.wake_in_ms < 0 then v_now else v_now + ceil(given.wake_in_ms) end,
                -- retry_now may have come since the run last looked.
                case when given.kind = 'retry' then dbos._retry_at(p_id, given.step_id) end,
                dbos._never()
            )
        from jsonb_to_recordset(p_waits) as given (
            step_id integer, kind text, id text, key text, "offset" integer, awaits_all boolean,
            wake_at bigint, wake_in_ms numeric
        )
        returning wait.until_at, wait.subject_id
    )
    select min(stored.until_at), bool_or(stored.subject_id is not null)
    into v_wake_at, v_has_subject
    from stored;

    -- The run may not have known of this, and then the request did not wake it.
    update dbos.workflow_status as workflow set cancel_state = dbos._at_rest(workflow.cancel_state)
    where workflow.workflow_uuid = p_id and workflow.cancel_state = 'requested';
    perform dbos._disown(array[p_id], false, case when found then v_now else v_wake_at end);

    -- What it waits for may have happened since it last looked, or be committing now.
    if v_has_subject then
        insert into dbos.signals (waiter_id) values (p_id);
    end if;
end;
$$;

-- Safe to repeat: the repeat is `fenced`.
-- Locks: each item's workflow, skipping the busy ones.
create or replace function dbos.suspend_workflows(items jsonb)
returns table (item bigint, verdict text, detail json)
language plpgsql as $$
declare
    v_item jsonb;
begin
    for v_item, item in select given.* from jsonb_array_elements(items) with ordinality as given
    loop
        detail := null;
        verdict := dbos._fence(v_item ->> 'workflow_id', v_item ->> 'token');
        if verdict = 'done' then
            perform dbos._store_frontier(
                v_item ->> 'workflow_id', nullif(v_item -> 'frontier', 'null')
            );
            perform dbos._suspend(v_item ->> 'workflow_id', v_item -> 'waits');
        end if;
        return next;
    end loop;
end;
$$;
comment on function dbos.suspend_workflows is
'Unloads runs that only wait. Each item has workflow_id, token, and the waits that wake it.';

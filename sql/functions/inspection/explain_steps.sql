-- A workflow's calls as people think of them. A call that waits or backs off has no record yet, and
-- the time limit of a wait is stored as a sleep at the next step id.

-- True of a record that is the time limit of the call before it, as far as that can be told.
create or replace function dbos._is_time_limit(p_step dbos.operation_outputs)
returns boolean
language plpgsql stable as $$
declare
    v_before record;
begin
    if p_step.function_name <> 'DBOS.sleep' or p_step.log_position is not null or exists (
        select from dbos.waits as wait
        where wait.workflow_uuid = p_step.workflow_uuid and wait.step_id = p_step.function_id
            and wait.kind = 'sleep'
    ) then
        return false;
    end if;

    select step.function_name, step.task, step.completed_at_epoch_ms into v_before
    from dbos.operation_outputs as step
    where step.workflow_uuid = p_step.workflow_uuid and step.function_id = p_step.function_id - 1;
    if found then
        -- A wait for a result need not have a limit. If it has, that was recorded first.
        return v_before.function_name in ('DBOS.recv', 'DBOS.getEvent', 'DBOS.getReply')
            or v_before.function_name = 'DBOS.getResult'
            and v_before.task is not distinct from p_step.task
            and (p_step.started_at_epoch_ms <= v_before.completed_at_epoch_ms) is true;
    end if;

    return exists (
        select from dbos.waits as wait
        where wait.workflow_uuid = p_step.workflow_uuid and wait.step_id = p_step.function_id - 1
            and wait.subject_id is not null and wait.until_at = p_step.completed_at_epoch_ms
    );
end;
$$;

create or replace function dbos._recorded_states(
    p_row dbos.workflow_status, p_from integer, p_limit integer, p_now bigint
)
returns table (
    step_id integer, name text, task text, state text, attempts integer, started_at bigint,
    completed_at bigint, due_at bigint, detail text
)
language sql stable as $$
    select
        step.function_id, step.function_name, step.task, seen.state, coalesce(step.attempts, 1),
        least(step.started_at_epoch_ms, timer.started_at_epoch_ms),
        case when not is_ahead then step.completed_at_epoch_ms end,
        case when is_ahead and seen.state <> 'stopped' then step.completed_at_epoch_ms end,
        case
            when seen.state = 'timed_out' then concat(
                'timed out',
                ' after ' || dbos._say_span(timer.started_at_epoch_ms, timer.completed_at_epoch_ms)
            )
            when not is_sleep then null
            -- Until its workflow is unloaded, a wait has stored nothing but its time limit.
            when is_in_doubt then concat(
                case seen.state when 'stopped' then 'was ' end,
                format('a sleep or the time limit of a wait at step %s: ', step.function_id - 1),
                coalesce(
                    span || ', until ' || dbos._say_time(step.completed_at_epoch_ms), 'for ever'
                )
            )
            when not is_ahead then 'slept for ' || span
            else concat(
                case seen.state when 'sleeping' then 'sleeps' else 'was to sleep' end,
                ' for ' || span || ',', ' until ', dbos._say_time(step.completed_at_epoch_ms)
            )
        end
    from dbos.operation_outputs as step
    left join lateral (
        select next.started_at_epoch_ms, next.completed_at_epoch_ms
        from dbos.operation_outputs as next
        where step.function_name in ('DBOS.recv', 'DBOS.getEvent', 'DBOS.getResult')
            and next.workflow_uuid = step.workflow_uuid and next.function_id = step.function_id + 1
            and dbos._is_time_limit(next)
        limit 1
    ) as timer on true
    cross join lateral (
        select step.function_id in (
            select wait.step_id from dbos.waits as wait
            where wait.workflow_uuid = p_row.workflow_uuid and wait.kind = 'sleep'
        )
    ) as suspension (is_awaited)
    cross join lateral (
        select
            step.function_name = 'DBOS.sleep',
            step.function_name = 'DBOS.sleep'
            and (step.completed_at_epoch_ms > least(p_now, p_row.completed_at)) is true,
            dbos._say_span(step.started_at_epoch_ms, step.completed_at_epoch_ms),
            step.function_name = 'DBOS.sleep' and step.function_id > 0
            and step.log_position is null and not is_awaited and not exists (
                select from dbos.operation_outputs as other
                where other.workflow_uuid = step.workflow_uuid
                    and other.function_id = step.function_id - 1
            )
    ) as sleep (is_sleep, is_ahead, span, is_in_doubt)
    cross join lateral (
        select case
            when step.error is not null then 'failed'
            when is_ahead and not dbos._is_active(p_row.status) then 'stopped'
            -- The body has cancelled it.
            when is_ahead and not is_awaited and (select dbos._is_suspended(p_row)) then 'stopped'
            when is_ahead and is_in_doubt then 'waiting'
            when is_ahead then 'sleeping'
            when dbos._has_failed(step)
                or step.function_name in ('DBOS.recv', 'DBOS.getEvent') and step.output is null
                then 'timed_out'
            else 'succeeded'
        end
    ) as seen (state)
    where step.workflow_uuid = p_row.workflow_uuid and step.function_id >= p_from
        and case when is_sleep then not dbos._is_time_limit(step) else true end
    order by step.function_id
    limit p_limit;
$$;

create or replace function dbos._unrecorded_states(p_row dbos.workflow_status, p_now bigint)
returns table (
    step_id integer, name text, task text, state text, attempts integer, started_at bigint,
    completed_at bigint, due_at bigint, detail text
)
language sql stable as $$
    select
        wait.step_id, wait.call_name, timer.task,
        case p_row.status when 'PENDING' then 'waiting' else 'stopped' end, 1,
        timer.started_at_epoch_ms, null::bigint,
        case p_row.status when 'PENDING' then wait.until_at end,
        concat(
            case p_row.status when 'PENDING' then 'waits' else 'was waiting' end,
            ' up to ' || dbos._say_span(timer.started_at_epoch_ms, wait.until_at),
            ' for ', wait.awaited,
            case when wait.until_at <> dbos._never() then
                ', until ' || dbos._say_time(wait.until_at)
            end
        )
    from dbos._waits_of(p_row.workflow_uuid) as wait
    left join dbos.operation_outputs as timer
        on timer.workflow_uuid = p_row.workflow_uuid and timer.function_id = wait.step_id + 1
            and dbos._is_time_limit(timer)
    where wait.subject_id is not null
    union all
    select
        failed.function_id, failed.function_name, failed.task, seen.state, failed.failures,
        null, null, case when seen.state <> 'stopped' then failed.retry_at end,
        concat(
            'failed ', case failed.failures when 1 then 'once' else failed.failures || ' times' end,
            case seen.state
                when 'backing_off' then concat(
                    '; next attempt', ' in ' || dbos._say_span(p_now, failed.retry_at) || ',',
                    ' at ', dbos._say_time(failed.retry_at)
                )
                when 'retrying' then '; next attempt due since ' || dbos._say_time(failed.retry_at)
            end,
            '. Last error: ' || left(dbos._say_error(failed.last_error), 500)
        )
    from dbos.step_failures as failed
    cross join lateral (
        select case
            when failed.function_id in (select unnest(dbos._steps_backing_off(p_row)))
                then 'backing_off'
            when dbos._is_active(p_row.status) and failed.retry_at <= p_now
                and dbos._is_asleep(p_row, p_now) is not true then 'retrying'
            else 'stopped'
        end
    ) as seen (state)
    where failed.workflow_uuid = p_row.workflow_uuid;
$$;

-- Raises: 22023, DB002.
create or replace function dbos.explain_steps(
    workflow_id text, start_step integer default 0, max_rows integer default null
)
returns table (
    step_id integer, name text, task text, state text, attempts integer, started_at timestamptz,
    completed_at timestamptz, due_at timestamptz, detail text
)
language plpgsql stable as $$
declare
    v_now constant bigint := dbos._now_ms();
    v_from constant integer := dbos._checked_step(start_step);
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
    v_row dbos.workflow_status;
    v_to integer := 2147483647;
begin
    select workflow.* into v_row
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = workflow_id;
    if not found then
        perform dbos._not_found(workflow_id);
    end if;

    -- Each of these steps is a row, so none past the page's worth of them needs putting into words.
    if v_limit is not null then
        v_to := coalesce((
            select failed.function_id from dbos.step_failures as failed
            where failed.workflow_uuid = workflow_id and failed.function_id >= v_from
            order by failed.function_id
            offset v_limit limit 1
        ), v_to);
    end if;

    return query
    select
        step.step_id, step.name, step.task, step.state, step.attempts,
        dbos._to_timestamp(step.started_at),
        -- Null for never, since some drivers cannot load infinity.
        nullif(dbos._to_timestamp(step.completed_at), 'infinity'),
        nullif(dbos._to_timestamp(step.due_at), 'infinity'),
        step.detail
    from (
        select recorded.* from dbos._recorded_states(v_row, v_from, v_limit, v_now) as recorded
        union all
        select open.* from dbos._unrecorded_states(v_row, v_now) as open
        where open.step_id between v_from and v_to and not exists (
            select from dbos.operation_outputs as stored
            where stored.workflow_uuid = workflow_id and stored.function_id = open.step_id
        )
    ) as step
    order by step.step_id
    limit v_limit;
end;
$$;
comment on function dbos.explain_steps is
'The state of each call of a workflow, including those that still wait or back off.';

-- What the timings count. The first two functions are inlined, so their callers use the indexes.

create or replace function dbos._workflow_ends()
returns table (
    workflow_id text, kind text, name text, outcome text, ended_at bigint, wait_ms bigint,
    run_ms bigint
)
language sql stable as $$
    select
        workflow.workflow_uuid, 'workflow', workflow.name,
        case workflow.status
            when 'SUCCESS' then 'succeeded' when 'CANCELLED' then 'cancelled' else 'failed'
        end,
        workflow.completed_at,
        case when workflow.status in ('SUCCESS', 'ERROR') and workflow.queue_name is not null
            and workflow.started_at_epoch_ms > 0
        then (
            select greatest(workflow.started_at_epoch_ms - greatest(
                workflow.created_at, workflow.delay_until_epoch_ms, max(entry.done_at), 0
            ), 0)
            -- Only the audit log says when it went back to its queue.
            from dbos.audit_entries as entry
            where entry.subject = workflow.workflow_uuid and entry.subject_kind = 'workflow'
                and entry.action in ('resume', 'retry', 'rewind')
                and entry.done_at + 0 <= workflow.started_at_epoch_ms
            -- One that had run before, and has no entry, has no known wait.
            having count(*) > 0 or workflow.forked_from is not null
                or coalesce(workflow.began_at >= workflow.started_at_epoch_ms, true)
        ) end,
        -- A cancel or a parking clears the start.
        case when workflow.status in ('SUCCESS', 'ERROR') then greatest(
            workflow.completed_at
            - greatest(coalesce(workflow.started_at_epoch_ms, workflow.created_at), 0), 0
        ) end
    from dbos.workflow_status as workflow
    where not dbos._is_active(workflow.status);
$$;

-- Only the user's own functions: no sleeps, other built-in calls or children.
create or replace function dbos._step_ends()
returns table (
    workflow_id text, step_id integer, kind text, name text, outcome text, ended_at bigint,
    run_ms bigint
)
language sql stable as $$
    select
        step.workflow_uuid, step.function_id, 'step', step.function_name,
        case when step.error is null then 'succeeded' else 'failed' end,
        step.completed_at_epoch_ms,
        case when step.started_at_epoch_ms > 0 then
            greatest(step.completed_at_epoch_ms - step.started_at_epoch_ms, 0)
        end
    from dbos.operation_outputs as step
    -- The official SDKs store no kind.
    where coalesce(step.kind in ('step', 'transaction'), step.child_workflow_id is null)
        and not starts_with(step.function_name, 'DBOS.')
        -- A fork's copies keep their source's times. A record written as it ended is no copy.
        and case when step.retention_timestamp = step.completed_at_epoch_ms then true else (
            select workflow.forked_from is null or workflow.created_at < step.completed_at_epoch_ms
            from dbos.workflow_status as workflow
            where workflow.workflow_uuid = step.workflow_uuid
        ) end;
$$;

-- Call these before an end leaves its row, in the same transaction. Any snapshot then has the end
-- in exactly one place, so it is counted once with no lock shared with the counting.
create or replace function dbos._keep_workflow_ends(p_ids text[])
returns void
language plpgsql as $$
begin
    insert into dbos.uncounted_ends (kind, name, outcome, ended_at, wait_ms, run_ms)
    select ended.kind, ended.name, ended.outcome, ended.ended_at, ended.wait_ms, ended.run_ms
    from dbos._workflow_ends() as ended
    where ended.workflow_id = any(p_ids)
        -- The coalesce keeps the planner off the index of all ends.
        and coalesce(ended.ended_at, -1) >= (select counted_until from dbos.timing_progress);
end;
$$;

-- The steps from p_from on, and those in p_also.
create or replace function dbos._keep_step_ends(p_ids text[], p_from integer, p_also integer[])
returns void
language plpgsql as $$
begin
    insert into dbos.uncounted_ends (kind, name, outcome, ended_at, run_ms)
    select ended.kind, ended.name, ended.outcome, ended.ended_at, ended.run_ms
    from dbos._step_ends() as ended
    where ended.workflow_id = any(p_ids)
        and (ended.step_id >= p_from or ended.step_id = any(p_also))
        and coalesce(ended.ended_at, -1) >= (select counted_until from dbos.timing_progress);
end;
$$;

-- Stable, so that it reads all three tables in one snapshot.
create or replace function dbos._ends_between(p_from bigint, p_until bigint)
returns table (kind text, name text, outcome text, wait_ms bigint, run_ms bigint)
language sql stable as $$
    select ended.kind, ended.name, ended.outcome, ended.wait_ms, ended.run_ms
    from dbos._workflow_ends() as ended
    where ended.ended_at >= p_from and ended.ended_at < p_until
    union all
    select ended.kind, ended.name, ended.outcome, null, ended.run_ms
    from dbos._step_ends() as ended
    where ended.ended_at >= p_from and ended.ended_at < p_until
    union all
    select ended.kind, ended.name, ended.outcome, ended.wait_ms, ended.run_ms
    from dbos.uncounted_ends as ended
    where ended.ended_at >= p_from and ended.ended_at < p_until;
$$;

-- The earliest time from p_from on by which one of those tables has over p_rows rows, if any has.
create or replace function dbos._time_after_ends(p_from bigint, p_until bigint, p_rows integer)
returns bigint
language plpgsql stable as $$
begin
    return least(
        (
            select workflow.completed_at from dbos.workflow_status as workflow
            where workflow.completed_at >= p_from and workflow.completed_at < p_until
            order by workflow.completed_at offset p_rows limit 1
        ),
        (
            select step.completed_at_epoch_ms from dbos.operation_outputs as step
            where step.completed_at_epoch_ms >= p_from and step.completed_at_epoch_ms < p_until
            order by step.completed_at_epoch_ms offset p_rows limit 1
        ),
        (
            select ended.ended_at from dbos.uncounted_ends as ended
            where ended.ended_at >= p_from and ended.ended_at < p_until
            order by ended.ended_at offset p_rows limit 1
        )
    );
end;
$$;

-- Checkpoints. sql/README.md describes batches and their verdicts.

-- The recorded steps of a workflow, the failures of those that will be tried again, and the calls
-- that it cancelled, or null.
-- Returns a set so that the planner inlines it.
create or replace function dbos._history(p_id text, p_now bigint)
returns setof json
language sql stable as $$
    select json_agg(entry)
    from (
        select
            step.function_id as step_id, step.function_name as name, step.kind, step.output,
            step.error, step.serialization, step.child_workflow_id as child_id,
            step.attempts, null::integer as failures,
            step.function_name = 'DBOS.sleep' and step.completed_at_epoch_ms > p_now as is_ahead
        from dbos.operation_outputs as step
        where step.workflow_uuid = p_id
        union all
        select
            failed.function_id, failed.function_name, 'step', null,
            null, null, null,
            null, failed.failures,
            false
        from dbos.step_failures as failed
        where failed.workflow_uuid = p_id
        union all
        select cancelled.function_id, null, 'cancelled', null, null, null, null, null, null, false
        from dbos.cancelled_calls as cancelled
        where cancelled.workflow_uuid = p_id
    ) as entry;
$$;

-- Safe to repeat.
-- Locks: each item's workflow, skipping the busy ones.
create or replace function dbos.checkpoint_steps(items jsonb)
returns table (item bigint, verdict text, detail json)
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
begin
    return query
    with given as materialized (
        select step.*, held.application_name, held.is_locked
        from rows from (jsonb_to_recordset(items) as (
            workflow_id text, token text, step_id integer, name text, kind text, output text,
            error text, serialization text, elapsed_ms bigint, attempts integer
        )) with ordinality as step
        left join lateral (
            select workflow.application_name, true as is_locked
            from dbos.workflow_status as workflow
            where workflow.workflow_uuid = step.workflow_id
                and dbos._is_held(workflow.status, workflow.owner_xid, step.token)
            for no key update skip locked
        ) as held on true
    ),
    recorded as (
        insert into dbos.operation_outputs (
            workflow_uuid, function_id, function_name, kind, output, error, serialization, attempts,
            started_at_epoch_ms, completed_at_epoch_ms, retention_timestamp, application_name
        )
        select
            given.workflow_id,
            coalesce(given.step_id, dbos._required('step_id', given.step_id)),
            dbos._checked_step_name(given.name),
            coalesce(given.kind, 'step'),
            given.output, given.error, coalesce(given.serialization, 'portable_json'),
            given.attempts,
            v_now - coalesce(given.elapsed_ms, 0), v_now, v_now, given.application_name
        from given
        where given.is_locked
        on conflict do nothing
    )
    select
        given.ordinality,
        case
            when given.is_locked is null then dbos._why_not_locked(given.workflow_id, given.token)
            when given.attempts > 1 then dbos._forget_failures(given.workflow_id, given.step_id)
            else 'done'
        end,
        null::json
    from given;
end;
$$;
comment on function dbos.checkpoint_steps is
'Records step outcomes. Each item has workflow_id, token, step_id, name, and output or error.';

create or replace function dbos._forget_failures(p_id text, p_step_id integer)
returns text
language sql as $$
    delete from dbos.step_failures as failed
    where failed.workflow_uuid = p_id and failed.function_id = p_step_id;
    select 'done';
$$;

-- Null once p_instant has come, else the detail of a `waiting` verdict.
create or replace function dbos._waiting_until(p_instant bigint)
returns json
language sql as $$
    select case when p_instant > dbos._now_ms() then
        json_build_object('wake_at', p_instant, 'wake_in_ms', p_instant - dbos._now_ms())
    end;
$$;

-- Safe to repeat, which is how a worker learns that the back-off is over.
-- Locks: each item's workflow, skipping the busy ones.
create or replace function dbos.fail_attempts(items jsonb)
returns table (item bigint, verdict text, detail json)
language plpgsql as $$
declare
    v_item record;
begin
    for v_item in
        select given.*
        from rows from (jsonb_to_recordset(items) as (
            workflow_id text, token text, step_id integer, name text, attempt integer, error text,
            retry_in_ms numeric
        )) with ordinality as given
    loop
        item := v_item.ordinality;
        verdict := dbos._fence(v_item.workflow_id, v_item.token);
        detail := null;

        if verdict = 'done' then
            insert into dbos.step_failures as failed (
                workflow_uuid, function_id, function_name, failures, last_error, retry_at
            )
            values (
                v_item.workflow_id,
                dbos._required('step_id', v_item.step_id),
                dbos._required('name', v_item.name),
                dbos._checked_count('attempt', dbos._required('attempt', v_item.attempt)),
                v_item.error,
                dbos._after(
                    dbos._now_ms(),
                    coalesce(dbos._checked_duration('retry_in_ms', v_item.retry_in_ms), 0)
                )
            )
            on conflict (workflow_uuid, function_id) do update
            set failures = excluded.failures,
                last_error = excluded.last_error,
                retry_at = excluded.retry_at
            where failed.failures < excluded.failures;

            select dbos._waiting_until(failed.retry_at) into detail
            from dbos.step_failures as failed
            where failed.workflow_uuid = v_item.workflow_id and failed.function_id = v_item.step_id;
            verdict := case when detail is null then 'done' else 'waiting' end;
        end if;
        return next;
    end loop;
end;
$$;
comment on function dbos.fail_attempts is
'Records failed attempts of steps. The verdict is `waiting` until the next attempt is due.';

-- What a retry forgets, and which children it takes along. Nothing here writes.

-- A wait for a result that timed out has failed too.
create or replace function dbos._has_failed(p_step dbos.operation_outputs)
returns boolean
language sql immutable as $$
    select p_step.error is not null
        or (p_step.function_name = 'DBOS.getResult' and p_step.child_workflow_id is null);
$$;

-- True of the record, after a wait that failed, of when that wait was to give up.
create or replace function dbos._is_timer_of_failure(p_step dbos.operation_outputs)
returns boolean
language plpgsql stable as $$
begin
    return p_step.function_name = 'DBOS.sleep' and exists (
        select from dbos.operation_outputs as step
        where step.workflow_uuid = p_step.workflow_uuid
            and step.function_id = p_step.function_id - 1
            and step.function_name
                in ('DBOS.getResult', 'DBOS.recv', 'DBOS.getEvent', 'DBOS.getReply')
            and dbos._has_failed(step)
    );
end;
$$;

-- False of sleeps, receives and reads, and of events, which a retry takes back.
create or replace function dbos._has_effect(p_step dbos.operation_outputs)
returns boolean
language sql immutable as $$
    select not dbos._has_failed(p_step) and (
        coalesce(p_step.kind, 'builtin') <> 'builtin'
        or p_step.function_name
            !~ '^DBOS[.](sleep|recv|get|list|read|explain|select|patch|setEvent)'
    );
$$;

-- The step whose error ended a workflow, and the first that was called after that error. If a
-- timer caused it, they are the same. Where the worker named neither, the last step counts if it
-- failed.
create or replace function dbos._failure_of(
    p_id text,
    out step_id integer,
    out aftermath integer,
    out handled integer[],
    out log_position bigint,
    out concurrent integer[]
)
language plpgsql stable as $$
declare
    v_last record;
begin
    select
        coalesce(stored.failed_step_id, stored.aftermath_step_id), stored.aftermath_step_id,
        stored.handled_step_ids, stored.failed_position, stored.concurrent_step_ids
    into step_id, aftermath, handled, log_position, concurrent
    from dbos.workflow_output as stored
    where stored.workflow_uuid = p_id;

    if aftermath is null and step_id is not null then
        aftermath := step_id + 1;
    elsif aftermath is null then
        select step.function_id, dbos._has_failed(step) as has_failed into v_last
        from dbos.operation_outputs as step
        where step.workflow_uuid = p_id and not dbos._is_timer_of_failure(step)
        order by step.function_id desc
        limit 1;
        aftermath := coalesce(v_last.function_id + 1, 0);
        step_id := case when v_last.has_failed then v_last.function_id else aftermath end;
    end if;
end;
$$;

-- The records of a failed workflow that a retry forgets, and why. Calls made before the failure
-- are the same on any replay, so the rest of their outcomes are kept, whenever they came.
create or replace function dbos._forgotten_by_retry(p_id text)
returns table (
    step_id integer, name text, task text, child_id text, reason text, needs_force boolean
)
language plpgsql stable as $$
declare
    v_failure record;
    v_failed integer[];
    v_failed_at bigint;
begin
    select failure.* into v_failure from dbos._failure_of(p_id) as failure;

    v_failed := array(
        select step.function_id
        from dbos.operation_outputs as step
        where step.workflow_uuid = p_id and step.function_id < v_failure.aftermath
            and dbos._has_failed(step)
            and (
                step.log_position > v_failure.log_position
                or step.function_id >= v_failure.step_id
                and step.function_id <> all(coalesce(v_failure.handled, '{}'))
            )
    );

    select coalesce(
        (
            select min(step.started_at_epoch_ms) from dbos.operation_outputs as step
            where step.workflow_uuid = p_id and step.function_id >= v_failure.aftermath
        ),
        workflow.completed_at
    ) into v_failed_at
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id;

    return query
    select
        step.function_id, step.function_name, step.task, step.child_workflow_id, why.reason,
        why.reason = 'made by another task after the failure' and dbos._has_effect(step)
    from dbos.operation_outputs as step
    cross join lateral (
        select case
            when step.function_id >= v_failure.aftermath then case
                when step.function_id in (select unnest(v_failure.concurrent))
                    then 'made by another task after the failure'
                else 'made after the failure'
            end
            when step.function_id in (select unnest(v_failed)) then 'failed'
            -- Timers start afresh: those of the failed waits, and those that the failure cut short.
            when step.function_name = 'DBOS.sleep' and (
                step.function_id - 1 = any(v_failed) and dbos._is_timer_of_failure(step)
                or step.completed_at_epoch_ms > v_failed_at and step.log_position is null
            ) then 'timer'
        end
        -- So that the reason is worked out once.
        offset 0
    ) as why (reason)
    where step.workflow_uuid = p_id and why.reason is not null
        -- No other record has a reason, and most of a long history is passed over here.
        and (
            step.function_id >= v_failure.aftermath or dbos._has_failed(step)
            or step.function_name = 'DBOS.sleep'
        )
    order by step.function_id;
end;
$$;

-- Those records, and the at_most_once steps that began after the failure and have none.
create or replace function dbos._repeated_by_retry(p_id text)
returns table (step_id integer, name text, task text, reason text, needs_force boolean)
language plpgsql stable as $$
declare
    v_aftermath constant integer := (dbos._failure_of(p_id)).aftermath;
begin
    return query
    select
        step.step_id, step.name, step.task,
        step.reason || case when intent.function_id is null then '' else ', and at_most_once' end,
        step.needs_force or intent.function_id is not null
    from dbos._forgotten_by_retry(p_id) as step
    left join dbos.step_intents as intent
        on intent.workflow_uuid = p_id and step.step_id = intent.function_id
    union all
    select
        intent.function_id, intent.function_name, intent.task,
        'begun after the failure, and at_most_once', true
    from dbos.step_intents as intent
    where intent.workflow_uuid = p_id and intent.function_id >= v_aftermath
        and not dbos._is_recorded(p_id, intent.function_id);
end;
$$;

-- Those of these workflows that the retry of their parent takes along: the failed and timed out.
create or replace function dbos._retriable(p_ids text[])
returns setof dbos.workflow_status
language sql stable as $$
    select workflow.* from dbos.workflow_status as workflow
    where workflow.workflow_uuid = any(p_ids)
        and (
            workflow.status is not distinct from 'ERROR'
            or workflow.end_reason = dbos._deadline_reason()
        );
$$;

-- The children whose errors a workflow's retry forgets, or else those that timed out with it.
create or replace function dbos._children_at_failure(p_row dbos.workflow_status)
returns text[]
language plpgsql stable as $$
begin
    if p_row.status = 'ERROR' then
        return array(
            select child.workflow_uuid from dbos.workflow_status as child
            where child.workflow_uuid = any(array(
                select step.child_id from dbos._forgotten_by_retry(p_row.workflow_uuid) as step
                where step.reason = 'failed'
            )) and child.parent_workflow_id is not distinct from p_row.workflow_uuid
        );
    end if;
    return array(
        select heir.workflow_uuid from dbos.workflow_status as heir
        where heir.parent_workflow_id = p_row.workflow_uuid
            and heir.status is not distinct from 'CANCELLED'
            and heir.workflow_deadline_epoch_ms
                is not distinct from p_row.workflow_deadline_epoch_ms
    );
end;
$$;

-- A failed workflow and then the descendants that its retry takes along, a generation at a time.
create or replace function dbos._retried_with(p_id text)
returns setof dbos.workflow_status
language plpgsql stable as $$
declare
    v_ids text[] := array[p_id];
    v_next text[];
    v_row dbos.workflow_status;
begin
    while cardinality(v_ids) > 0 loop
        return query select * from dbos._retriable(v_ids);

        v_next := '{}';
        -- Most have no children, and this spares reading their histories.
        for v_row in
            select parent.* from dbos._retriable(v_ids) as parent
            where exists (
                select from dbos.workflow_status as child
                where child.parent_workflow_id = parent.workflow_uuid
                offset 0
            )
        loop
            v_next := v_next || dbos._children_at_failure(v_row);
        end loop;
        -- An id that was deleted and used again can make a workflow its own ancestor.
        v_ids := array_remove(v_next, p_id);
    end loop;
end;
$$;

-- Raises: DB002.
create or replace function dbos._explain_retry(p_id text)
returns table (
    workflow_id text, step_id integer, name text, task text, reason text, needs_force boolean
)
language plpgsql stable as $$
declare
    v_status text;
begin
    select workflow.status into v_status
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id;
    if not found then
        perform dbos._not_found(p_id);
    end if;

    return query
    select retried.workflow_uuid, step.step_id, step.name, step.task, step.reason, step.needs_force
    from dbos._retried_with(p_id) as retried
    cross join lateral dbos._repeated_by_retry(retried.workflow_uuid) as step
    where v_status = 'ERROR' and retried.status = 'ERROR';
end;
$$;

-- In SQL, since PL/pgSQL lets no column share a parameter's name. Raises: DB002.
create or replace function dbos.explain_retry(workflow_id text)
returns table (
    workflow_id text, step_id integer, name text, task text, reason text, needs_force boolean
)
language sql stable
set jit = off set enable_seqscan = off set plan_cache_mode = force_generic_plan as $$
    select * from dbos._explain_retry(workflow_id);
$$;
comment on function dbos.explain_retry is
'The recorded steps that a retry would forget, in the workflow and in the children it takes along.';

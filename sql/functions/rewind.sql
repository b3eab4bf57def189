-- Running a finished workflow again, under its own id: rewind and retry.

create or replace function dbos._checked_step(p_step integer)
returns integer
language plpgsql as $$
begin
    if dbos._required('start_step', p_step) < 0 then
        perform dbos._refuse('start_step must not be negative');
    end if;
    return p_step;
end;
$$;

-- Sets these events of a workflow to the last values in its history.
create or replace function dbos._rebuild_events(p_id text, p_keys text[])
returns void
language plpgsql as $$
begin
    delete from dbos.workflow_events as event
    where event.workflow_uuid = p_id and event.key = any(p_keys);

    insert into dbos.workflow_events (workflow_uuid, key, value, serialization)
    select distinct on (past.key) p_id, past.key, past.value, past.serialization
    from dbos.workflow_events_history as past
    where past.workflow_uuid = p_id and past.key = any(p_keys)
    order by past.key, past.function_id desc;
end;
$$;

-- Forgets a locked workflow's outcome, its steps from p_from on, and the steps p_also.
-- What they wrote to streams stays.
create or replace function dbos._forget_steps(p_id text, p_from integer, p_also integer[])
returns void
language plpgsql as $$
declare
    v_keys text[];
begin
    delete from dbos.workflow_output as stored where stored.workflow_uuid = p_id;

    delete from dbos.operation_outputs as step
    where step.workflow_uuid = p_id
        and (step.function_id >= p_from or step.function_id = any(p_also));

    delete from dbos.step_failures as failed
    where failed.workflow_uuid = p_id
        and (failed.function_id >= p_from or failed.function_id = any(p_also));

    delete from dbos.streams as entry
    where entry.workflow_uuid = p_id and entry.function_id >= p_from
        and entry.value = dbos._close_marker();

    with forgotten as (
        delete from dbos.workflow_events_history as past
        where past.workflow_uuid = p_id
            and (past.function_id >= p_from or past.function_id = any(p_also))
        returning past.key
    )
    select array_agg(forgotten.key) into v_keys from forgotten;
    if v_keys is not null then
        perform dbos._rebuild_events(p_id, v_keys);
    end if;
end;
$$;

create or replace function dbos.rewind_workflows(
    workflow_ids text[],
    start_step integer default 0,
    queue_name text default null,
    partition_key text default null,
    version text default null
)
returns table (workflow_id text, outcome text)
language plpgsql as $$
declare
    v_from constant integer := dbos._checked_step(start_step);
    v_locked text[];
    v_given record;
    v_row dbos.workflow_status;
begin
    v_locked := dbos._lock_workflows(workflow_ids);
    for v_given in select given.* from dbos._rows_of(workflow_ids, v_locked) as given loop
        workflow_id := v_given.id;
        v_row := v_given.found_row;
        outcome := case
            when v_row.workflow_uuid is null then 'not_found'
            when dbos._is_active(v_row.status) then 'not_finished'
            else 'rewound'
        end;
        if outcome = 'rewound' then
            perform dbos._forget_steps(workflow_id, v_from, '{}');
            delete from dbos.notifications as sent
            where sent.destination_uuid = workflow_id
                and (not sent.consumed or sent.consumed_by_function_id >= v_from);
            perform dbos._requeue(dbos._placed(v_row, queue_name, partition_key, version));
        end if;
        return next;
    end loop;
end;
$$;
comment on function dbos.rewind_workflows is
'Runs finished workflows again from start_step: `rewound`, `not_finished`, `not_found`.';

create or replace function dbos.rewind_workflow(
    workflow_id text,
    start_step integer default 0,
    queue_name text default null,
    partition_key text default null,
    version text default null
)
returns text
language plpgsql as $$
#variable_conflict use_variable
begin
    if dbos._found(workflow_id, (
        select done.outcome
        from dbos.rewind_workflows(
            array[workflow_id], start_step, queue_name, partition_key, version
        ) as done
    )) = 'not_finished' then
        perform dbos._refuse(
            format('workflow_id %L has not finished', workflow_id), 'Cancel it first, or fork it.'
        );
    end if;
    return 'rewound';
end;
$$;
comment on function dbos.rewind_workflow is
'Forgets the steps of a finished workflow from start_step on, and runs it again.';

-- The step whose error ended a workflow, and the first that was called after that error. Where
-- the worker named none, the last step counts if it failed.
create or replace function dbos._failure_of(p_id text, out step_id integer, out aftermath integer)
language plpgsql stable as $$
declare
    v_last record;
begin
    select stored.failed_step_id, stored.aftermath_step_id into step_id, aftermath
    from dbos.workflow_output as stored
    where stored.workflow_uuid = p_id;

    if step_id is null then
        select step.function_id, step.error is not null as has_failed into v_last
        from dbos.operation_outputs as step
        where step.workflow_uuid = p_id
        order by step.function_id desc
        limit 1;
        aftermath := coalesce(v_last.function_id + 1, 0);
        step_id := case when v_last.has_failed then v_last.function_id else aftermath end;
    end if;
end;
$$;

-- Forgets the failed step and what the body did about it. Steps that ran beside it and succeeded
-- are kept. Gives the children whose errors those steps had recorded, and no other workflow.
create or replace function dbos._undo_failure(p_id text)
returns text[]
language plpgsql as $$
declare
    v_failure record;
    v_failed_steps integer[];
    v_awaited text[];
begin
    select failure.* into v_failure from dbos._failure_of(p_id) as failure;

    select
        array_agg(step.function_id),
        array_agg(step.child_workflow_id) filter (where step.child_workflow_id is not null)
    into v_failed_steps, v_awaited
    from dbos.operation_outputs as step
    where step.workflow_uuid = p_id
        and step.function_id >= v_failure.step_id and step.function_id < v_failure.aftermath
        and (
            step.error is not null
            -- A wait for a result that timed out.
            or (step.function_name = 'DBOS.getResult' and step.child_workflow_id is null)
        );

    -- A wait for a result starts its timeout afresh.
    v_failed_steps := v_failed_steps || array(
        select timer.function_id
        from dbos.operation_outputs as step
        inner join dbos.operation_outputs as timer
            on step.workflow_uuid = timer.workflow_uuid and step.function_id + 1 = timer.function_id
        where step.workflow_uuid = p_id and step.function_id = any(v_failed_steps)
            and step.function_name = 'DBOS.getResult' and timer.function_name = 'DBOS.sleep'
    );

    update dbos.workflow_status as workflow
    set aftermath_child_ids = workflow.aftermath_child_ids || started.ids
    from (
        select array_agg(step.child_workflow_id) from dbos.operation_outputs as step
        where step.workflow_uuid = p_id and step.function_id >= v_failure.aftermath
            and step.kind = 'child'
    ) as started (ids)
    where workflow.workflow_uuid = p_id and started.ids is not null;

    perform dbos._forget_steps(p_id, v_failure.aftermath, v_failed_steps);

    update dbos.notifications as sent set consumed = false, consumed_by_function_id = null
    where sent.destination_uuid = p_id and sent.consumed_by_function_id >= v_failure.aftermath;

    return array(
        select workflow.workflow_uuid from dbos.workflow_status as workflow
        where workflow.workflow_uuid = any(v_awaited)
            and workflow.parent_workflow_id is not distinct from p_id
    );
end;
$$;

-- Retries the failed children that were awaited at a workflow's failure, and theirs in turn.
-- The caller has locked the whole family.
create or replace function dbos._retry_children(p_ids text[], p_version text)
returns void
language plpgsql as $$
declare
    v_next text[];
    v_row dbos.workflow_status;
begin
    while cardinality(p_ids) > 0 loop
        v_next := '{}';
        for v_row in
            select workflow.* from dbos.workflow_status as workflow
            where workflow.workflow_uuid = any(p_ids)
                and workflow.status is not distinct from 'ERROR'
        loop
            v_next := v_next || dbos._undo_failure(v_row.workflow_uuid);
            perform dbos._requeue(dbos._placed(v_row, null, null, p_version));
        end loop;
        p_ids := v_next;
    end loop;
end;
$$;

create or replace function dbos.retry_workflows(
    workflow_ids text[],
    queue_name text default null,
    partition_key text default null,
    version text default null
)
returns table (workflow_id text, outcome text)
language plpgsql as $$
declare
    v_locked text[];
    v_given record;
    v_row dbos.workflow_status;
    v_children text[];
begin
    v_locked := dbos._lock_workflows(workflow_ids, true);
    for v_given in select given.* from dbos._rows_of(workflow_ids, v_locked) as given loop
        workflow_id := v_given.id;
        v_row := v_given.found_row;
        outcome := case
            when v_row.workflow_uuid is null then 'not_found'
            when v_row.status = 'ERROR' then 'retried'
            else 'not_failed'
        end;
        if outcome = 'retried' then
            v_children := v_children || dbos._undo_failure(workflow_id);
            perform dbos._requeue(dbos._placed(v_row, queue_name, partition_key, version));
        end if;
        return next;
    end loop;
    perform dbos._retry_children(v_children, version);
end;
$$;
comment on function dbos.retry_workflows is
'Runs failed workflows again from the step that failed: `retried`, `not_failed`, `not_found`.';

create or replace function dbos.retry_workflow(
    workflow_id text,
    queue_name text default null,
    partition_key text default null,
    version text default null
)
returns text
language plpgsql as $$
#variable_conflict use_variable
begin
    if dbos._found(workflow_id, (
        select done.outcome
        from dbos.retry_workflows(array[workflow_id], queue_name, partition_key, version) as done
    )) = 'not_failed' then
        perform dbos._refuse(
            format('workflow_id %L is not in ERROR', workflow_id),
            'Resume a workflow that is cancelled or parked; rewind one that succeeded.'
        );
    end if;
    return 'retried';
end;
$$;
comment on function dbos.retry_workflow is
'Runs a failed workflow again from the step whose error ended it, and a failed child with it.';

create or replace function dbos._copy_history(p_source_id text, p_id text, p_below integer)
returns void
language plpgsql as $$
begin
    -- One by one, since a history may be larger than an array can be.
    perform dbos._insert_steps(array[row(
        p_id, step.function_id, step.function_name, step.kind, step.output, step.error,
        step.serialization, step.child_workflow_id, step.attempts, step.started_at_epoch_ms,
        step.completed_at_epoch_ms, step.application_name,
        step.log_position, step.clock_ms, step.task, step.call_number
    )::dbos.step_record], dbos._now_ms())
    from dbos.operation_outputs as step
    where step.workflow_uuid = p_source_id and step.function_id < p_below;

    insert into dbos.log_marks (
        workflow_uuid, log_position, kind, clock_ms, until_ms, after_position, next_step_id, seed,
        recorded_at
    )
    select
        p_id, mark.log_position, mark.kind, mark.clock_ms, mark.until_ms, mark.after_position,
        mark.next_step_id, mark.seed, mark.recorded_at
    from dbos.log_marks as mark
    where mark.workflow_uuid = p_source_id;

    perform dbos._cut_marks(p_id, p_below);
    perform dbos._mark_restart(p_id, dbos._next_position(p_source_id), p_below);

    insert into dbos.cancelled_calls (workflow_uuid, function_id, next_function_id)
    select p_id, cancelled.function_id, cancelled.next_function_id
    from dbos.cancelled_calls as cancelled
    where cancelled.workflow_uuid = p_source_id and cancelled.next_function_id <= p_below;

    insert into dbos.step_intents (workflow_uuid, function_id, function_name, task, call_number)
    select p_id, intent.function_id, intent.function_name, intent.task, intent.call_number
    from dbos.step_intents as intent
    where intent.workflow_uuid = p_source_id and intent.function_id < p_below;

    insert into dbos.workflow_events_history (workflow_uuid, function_id, key, value, serialization)
    select p_id, past.function_id, past.key, past.value, past.serialization
    from dbos.workflow_events_history as past
    where past.workflow_uuid = p_source_id and past.function_id < p_below;

    perform dbos._rebuild_events(p_id, array(
        select past.key from dbos.workflow_events_history as past where past.workflow_uuid = p_id
    ));

    -- Numbered afresh, since later steps' values may lie between these.
    insert into dbos.streams (
        workflow_uuid, key, "offset", value, serialization, function_id,
        attempt, writer, write_number
    )
    select
        p_id, entry.key, row_number() over (partition by entry.key order by entry."offset") - 1,
        entry.value, entry.serialization, entry.function_id,
        entry.attempt, entry.writer, entry.write_number
    from dbos.streams as entry
    where entry.workflow_uuid = p_source_id and entry.function_id < p_below;
end;
$$;

-- Raises: 22023.
create or replace function dbos._check_start_step(p_row dbos.workflow_status, p_step integer)
returns void
language plpgsql as $$
declare
    v_last constant integer := (
        select max(step.function_id) from dbos.operation_outputs as step
        where step.workflow_uuid = p_row.workflow_uuid
    );
    v_message constant text := format(
        'start_step %s is past the end of workflow %L, %s, so no recorded step runs again. '
        'Steps count from 0',
        p_step, p_row.workflow_uuid, coalesce('whose last step is ' || v_last, 'which has no steps')
    );
begin
    perform dbos._warn_of_intents(p_row.workflow_uuid, p_step);
    if p_step > coalesce(v_last + 1, 0) then
        perform dbos._warn_or_refuse(p_row.workflow_uuid, '01DC5', '22023', v_message);
    -- Keeping every step makes sense, even of a finished workflow if its code has changed.
    elsif p_step > v_last and p_row.status in ('SUCCESS', 'ERROR') then
        perform dbos._warn_about(p_row.workflow_uuid, '01DC5', v_message);
    end if;
end;
$$;

-- For a new id that exists. Only the request that made it may have it without a word.
-- Raises: DB001.
create or replace function dbos._check_repeated_fork(p_source_id text, p_id text, p_arguments jsonb)
returns void
language plpgsql as $$
declare
    v_arguments jsonb;
begin
    select request.arguments into v_arguments
    from dbos.workflow_status as workflow
    left join dbos.fork_requests as request on workflow.workflow_uuid = request.workflow_uuid
    where workflow.workflow_uuid = p_id and workflow.forked_from is not distinct from p_source_id;

    if not found then
        raise exception 'new_workflow_id % belongs to another workflow', quote_literal(p_id)
            using errcode = 'DB001';
    elsif v_arguments is distinct from p_arguments then
        perform dbos._warn_or_refuse(p_source_id, '01DC1', 'DB001', format(
            'new_workflow_id %L is already a fork of %L, made with %s, so nothing starts. '
            'For another fork, give another id',
            p_id, p_source_id, coalesce(v_arguments::text, 'arguments that were not recorded')
        ));
    end if;
end;
$$;

-- Safe to repeat with the same arguments, new_workflow_id among them.
-- Locks: the source. Raises: 22023, DB001, DB002.
create or replace function dbos.fork_workflow(
    workflow_id text,
    start_step integer default 0,
    new_workflow_id text default null,
    queue_name text default null,
    partition_key text default null,
    version text default null,
    timeout interval default null
)
returns text
language plpgsql as $$
#variable_conflict use_variable
declare
    v_below constant integer := dbos._checked_step(start_step);
    v_id constant text :=
        coalesce(dbos._checked_id('new_workflow_id', new_workflow_id), dbos._new_id());
    v_source dbos.workflow_status := dbos._lock_workflow(workflow_id);
    v_fork dbos.workflow_status;
    v_input text;
    v_arguments constant jsonb := jsonb_strip_nulls(jsonb_build_object(
        'start_step', v_below, 'queue_name', queue_name, 'partition_key', partition_key,
        'version', version, 'timeout_ms', dbos._to_ms(timeout)
    ));
begin
    perform dbos._check_start_step(v_source, v_below);
    -- One that stopped short is forked to finish its work, which one fork does.
    if v_source.status <> 'SUCCESS' and not dbos._is_active(v_source.status) and not exists (
        select from dbos.workflow_status as workflow where workflow.workflow_uuid = v_id
    ) then
        perform dbos._warn_if_forked(v_source, 'another fork');
    end if;
    v_source.application_version := null;
    v_source := dbos._placed(v_source, queue_name, partition_key, version);

    v_fork.status := 'ENQUEUED';
    v_fork.name := v_source.name;
    v_fork.class_name := v_source.class_name;
    v_fork.config_name := v_source.config_name;
    v_fork.application_name := v_source.application_name;
    v_fork.application_version := v_source.application_version;
    v_fork.queue_name := v_source.queue_name;
    v_fork.queue_partition_key := v_source.queue_partition_key;
    v_fork.authenticated_user := v_source.authenticated_user;
    v_fork.assumed_role := v_source.assumed_role;
    v_fork.authenticated_roles := v_source.authenticated_roles;
    v_fork.attributes := v_source.attributes;
    v_fork.context := v_source.context;
    v_fork.serialization := v_source.serialization;
    v_fork.workflow_timeout_ms := dbos._checked_duration('timeout', dbos._to_ms(timeout));
    v_fork.forked_from := workflow_id;
    v_fork.began_at := v_source.began_at;
    v_fork.seed := v_source.seed;
    v_fork.log_format := case when v_below > 0 then v_source.log_format end;
    v_fork.priority := 0;
    v_fork.recovery_attempts := 0;
    v_fork.created_at := dbos._now_ms();

    select stored.inputs into v_input
    from dbos.workflow_input as stored
    where stored.workflow_uuid = workflow_id;

    if v_id = any(
        dbos._insert_workflows(v_fork, array[v_id], array[coalesce(v_input, v_source.inputs)])
    ) then
        perform dbos._copy_history(workflow_id, v_id, v_below);
        update dbos.workflow_status as workflow set was_forked_from = true
        where workflow.workflow_uuid = workflow_id;
        insert into dbos.fork_requests (workflow_uuid, arguments) values (v_id, v_arguments);
        perform dbos._audit(
            'fork', 'workflow', array[workflow_id],
            v_arguments || jsonb_build_object('fork_id', v_id)
        );
    else
        perform dbos._check_repeated_fork(workflow_id, v_id, v_arguments);
    end if;
    return v_id;
end;
$$;
comment on function dbos.fork_workflow is
'Starts a copy of a workflow that keeps its steps below start_step, and returns the new id.';

create or replace function dbos.fork_workflows(
    workflow_ids text[],
    start_step integer default 0,
    queue_name text default null,
    partition_key text default null,
    version text default null,
    timeout interval default null
)
returns table (workflow_id text, outcome text, fork_id text)
language plpgsql as $$
declare
    v_locked text[];
    v_given record;
begin
    v_locked := dbos._lock_workflows(workflow_ids);
    for v_given in select given.* from dbos._rows_of(workflow_ids, v_locked) as given loop
        workflow_id := v_given.id;
        outcome := 'not_found';
        fork_id := null;
        if (v_given.found_row).workflow_uuid is not null then
            outcome := 'forked';
            fork_id := dbos.fork_workflow(
                workflow_id, start_step, null, queue_name, partition_key, version, timeout
            );
        end if;
        return next;
    end loop;
end;
$$;
comment on function dbos.fork_workflows is
'Forks workflows: `forked`, with the new id, or `not_found`.';

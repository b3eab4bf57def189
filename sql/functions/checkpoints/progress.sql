-- What a step leaves for its next attempt: its progress, and that it must have no next attempt.

-- An earlier worker would run the step again from nothing. The workflow is locked.
create or replace function dbos._keep_from_earlier_workers(p_id text)
returns void
language plpgsql as $$
begin
    update dbos.workflow_status as workflow set log_format = 3
    where workflow.workflow_uuid = p_id and coalesce(workflow.log_format, 1) < 3;
end;
$$;

create or replace function dbos._is_recorded(p_id text, p_step_id integer)
returns boolean
language plpgsql stable as $$
begin
    return exists (
        select from dbos.operation_outputs as step
        where step.workflow_uuid = p_id and step.function_id = p_step_id
    );
end;
$$;

-- A run's reports may arrive in any order, and after their step's record.
create or replace function dbos._store_progress(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_id constant text := p_item ->> 'workflow_id';
    v_step_id constant integer := (p_item ->> 'step_id')::integer;
    v_before record;
begin
    select step.function_id, step.started_at_epoch_ms into v_before
    from dbos.operation_outputs as step
    where step.workflow_uuid = v_id and step.function_id < v_step_id
    order by step.function_id desc
    limit 1;

    insert into dbos.step_progress as stored (
        workflow_uuid, function_id, function_name, task, call_number, progress, serialization,
        stored_at, token, attempt, report_number, after_step_id, after_started_at
    )
    values (
        v_id, v_step_id, dbos._checked_step_name(p_item ->> 'name'), p_item ->> 'task',
        (p_item ->> 'call_number')::integer, dbos._required('progress', p_item ->> 'progress'),
        coalesce(p_item ->> 'serialization', 'portable_json'), dbos._now_ms(), p_item ->> 'token',
        coalesce((p_item ->> 'attempt')::integer, 1),
        dbos._required('report_number', (p_item ->> 'report_number')::bigint),
        v_before.function_id, v_before.started_at_epoch_ms
    )
    on conflict (workflow_uuid, function_id) do update
    set function_name = excluded.function_name,
        progress = excluded.progress,
        serialization = excluded.serialization,
        stored_at = excluded.stored_at,
        token = excluded.token,
        attempt = excluded.attempt,
        report_number = excluded.report_number,
        after_step_id = excluded.after_step_id,
        after_started_at = excluded.after_started_at
    where stored.token <> excluded.token
        or (stored.attempt, stored.report_number) < (excluded.attempt, excluded.report_number);

    perform dbos._keep_from_earlier_workers(v_id);
    return null;
end;
$$;

-- Notes the intent of an at_most_once step, and says what earlier runs have left of the step.
-- An intent that is stored holds, whether or not the step still asks for one.
create or replace function dbos._begin_step(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_id constant text := p_item ->> 'workflow_id';
    v_step_id constant integer := (p_item ->> 'step_id')::integer;
    v_stored dbos.step_progress;
begin
    if (p_item ->> 'at_most_once')::boolean then
        insert into dbos.step_intents (
            workflow_uuid, function_id, function_name, task, call_number, token
        )
        values (
            v_id, v_step_id, dbos._checked_step_name(p_item ->> 'name'), p_item ->> 'task',
            (p_item ->> 'call_number')::integer, p_item ->> 'token'
        )
        on conflict do nothing;
        perform dbos._keep_from_earlier_workers(v_id);
    end if;

    -- An official client's rewind leaves progress, though it runs again what that was built on.
    select stored.* into v_stored
    from dbos.step_progress as stored
    where stored.workflow_uuid = v_id and stored.function_id = v_step_id
        and (stored.after_step_id is null or exists (
            select from dbos.operation_outputs as step
            where step.workflow_uuid = v_id and step.function_id = stored.after_step_id
                and step.started_at_epoch_ms is not distinct from stored.after_started_at
        ));

    return json_build_object(
        'is_interrupted', exists (
            select from dbos.step_intents as intent
            where intent.workflow_uuid = v_id and intent.function_id = v_step_id
                and intent.token is distinct from p_item ->> 'token'
        ),
        'progress', v_stored.progress,
        'serialization', v_stored.serialization
    );
end;
$$;

-- The unrecorded steps that have progress or an intent. Null if there are none.
create or replace function dbos._begun_steps(p_id text)
returns json
language plpgsql stable as $$
begin
    return (
        select json_agg(json_build_array(
            begun.function_id, begun.function_name, begun.task, begun.call_number
        ))
        from (
            select stored.function_id, stored.function_name, stored.task, stored.call_number
            from dbos.step_progress as stored
            where stored.workflow_uuid = p_id
            union all
            select intent.function_id, intent.function_name, intent.task, intent.call_number
            from dbos.step_intents as intent
            where intent.workflow_uuid = p_id
        ) as begun
        where not dbos._is_recorded(p_id, begun.function_id)
    );
end;
$$;

-- For a fork or a rewind, which is asked to run these steps again.
create or replace function dbos._warn_of_intents(p_id text, p_from integer)
returns void
language plpgsql as $$
declare
    v_steps constant text := dbos._say_list(array(
        select dbos._say_step(p_id, p_id, intent.function_id, intent.function_name, intent.task)
        from dbos.step_intents as intent
        where intent.workflow_uuid = p_id and intent.function_id >= p_from
        order by intent.function_id
    ));
begin
    if v_steps is not null then
        perform dbos._warn_about(p_id, '01DCB', format(
            'from start_step %s, at_most_once steps that workflow %L has begun run again: %s',
            p_from, p_id, v_steps
        ));
    end if;
end;
$$;

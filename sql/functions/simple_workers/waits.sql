-- The calls of a simple worker that may have to wait. Each then suspends the workflow, and the
-- worker drops the run. It makes the same call when it is given the workflow again.

create or replace function dbos._suspend_for(
    p_id text,
    p_step_id integer,
    p_kind text,
    p_waiting json default null,
    p_subject_id text default null,
    p_key text default null
)
returns void
language plpgsql as $$
begin
    perform dbos._suspend(p_id, jsonb_build_array(jsonb_build_object(
        'step_id', p_step_id, 'kind', p_kind, 'id', p_subject_id, 'key', p_key,
        'wake_at', p_waiting -> 'wake_at'
    )));
end;
$$;

-- What a step has recorded, as JSON. Raises: 22023 if it is in another format.
create or replace function dbos._recorded_json(
    p_id text, p_step_id integer, out output json, out error json
)
language plpgsql as $$
declare
    v_tag text;
begin
    select dbos._to_json(step.output), dbos._to_json(step.error), step.serialization
    into output, error, v_tag
    from dbos.operation_outputs as step
    where step.workflow_uuid = p_id and step.function_id = p_step_id;

    if v_tag <> 'portable_json' then
        perform dbos._refuse(format(
            'the value for step %s is in the format %L, and this worker reads only JSON',
            p_step_id, v_tag
        ));
    end if;
end;
$$;

-- Takes one step id. Raises: 22023, 42501, DB004, DB005.
create or replace function dbos.sleep_step(
    workflow_id text, token text, step_id integer, duration interval, out is_suspended boolean
)
language plpgsql as $$
declare
    v_answer json;
begin
    perform dbos._lock_run(workflow_id, token);
    perform dbos._check_step_id(workflow_id, step_id, 'DBOS.sleep');
    v_answer := dbos._perform(jsonb_build_object(
        'act', 'sleep', 'workflow_id', workflow_id, 'step_id', step_id,
        'duration_ms', dbos._to_ms(dbos._required('duration', duration))
    ));

    is_suspended := dbos._is_waiting(v_answer);
    if is_suspended then
        perform dbos._suspend_for(workflow_id, step_id, 'sleep', v_answer);
    end if;
end;
$$;
comment on function dbos.sleep_step is 'Suspends the workflow, unless this sleep is over.';

-- Takes two step ids. Raises: 22023, 42501, DB004, DB005.
create or replace function dbos.receive_step(
    workflow_id text,
    token text,
    step_id integer,
    topic text default null,
    timeout interval default null,
    out is_suspended boolean,
    out is_timed_out boolean,
    out message json
)
language plpgsql as $$
declare
    v_answer json;
begin
    perform dbos._lock_run(workflow_id, token);
    perform dbos._check_step_id(workflow_id, step_id, 'DBOS.recv');
    perform dbos._check_step_id(workflow_id, step_id + 1, 'DBOS.sleep');
    v_answer := dbos._perform(jsonb_build_object(
        'act', 'recv', 'workflow_id', workflow_id, 'step_id', step_id, 'name', 'DBOS.recv',
        'topic', topic, 'timeout_ms', dbos._to_ms(timeout)
    ));

    is_suspended := dbos._is_waiting(v_answer);
    if is_suspended then
        perform dbos._suspend_for(
            workflow_id, step_id, 'message', v_answer, workflow_id, dbos._checked_topic(topic)
        );
    else
        message := (dbos._recorded_json(workflow_id, step_id)).output;
    end if;
    is_timed_out := not is_suspended and message is null;
end;
$$;
comment on function dbos.receive_step is
'Gives the next message on a topic, or suspends the workflow until one comes or time is up.';

-- Gives the record of the start. A refusal is recorded too, so that a replay is also refused.
create or replace function dbos._start_child(
    p_id text, p_step_id integer, p_args json, p_request jsonb
)
returns json
language plpgsql as $$
begin
    if not dbos._is_producer() then
        raise exception 'permission denied: role % needs the producer level to start a child',
            quote_literal(dbos._caller())
            using errcode = 'insufficient_privilege';
    end if;
    perform dbos._start_children(
        p_id, p_step_id,
        p_request || jsonb_build_object('inputs', array[dbos._input_from_args(p_args)])
    );
    return dbos._recorded_step(p_id, p_step_id);
exception when invalid_parameter_value or insufficient_privilege then
    return dbos._record_step(
        jsonb_build_object(
            'workflow_id', p_id, 'step_id', p_step_id, 'name', p_request ->> 'workflow_name',
            'kind', 'child'
        ),
        p_error => dbos._engine_error('InvalidArgument', sqlerrm)
    );
end;
$$;

-- Takes two step ids. Raises: 22023, 42501, DB004, DB005.
create or replace function dbos.call_step(
    workflow_id text,
    token text,
    step_id integer,
    workflow_name text,
    args json default '[]',
    queue_name text default null,
    timeout interval default null,
    application text default null,
    out is_suspended boolean,
    out child_id text,
    out output json,
    out error json
)
language plpgsql as $$
declare
    v_start json;
begin
    perform dbos._lock_run(workflow_id, token);
    perform dbos._check_step_id(
        workflow_id, step_id, dbos._required_name('workflow_name', workflow_name)
    );
    perform dbos._check_step_id(workflow_id, step_id + 1, 'DBOS.getResult');

    v_start := coalesce(
        dbos._recorded_step(workflow_id, step_id),
        dbos._start_child(workflow_id, step_id, args, jsonb_build_object(
            'workflow_name', workflow_name, 'queue_name', queue_name, 'application', application,
            'timeout_ms', dbos._to_ms(timeout), 'inherits_deadline', timeout is null
        ))
    );
    child_id := v_start ->> 'child_id';
    if child_id is null then
        error := (dbos._recorded_json(workflow_id, step_id)).error;
        perform dbos._check_step_id(workflow_id, step_id, null) where error is null;
        is_suspended := false;
        return;
    end if;

    is_suspended := dbos._is_waiting(dbos._perform(jsonb_build_object(
        'act', 'await', 'workflow_id', workflow_id, 'step_id', step_id + 1,
        'name', 'DBOS.getResult', 'child_id', child_id
    )));
    if is_suspended then
        perform dbos._suspend_for(workflow_id, step_id + 1, 'outcome', null, child_id);
    else
        select recorded.output, recorded.error into output, error
        from dbos._recorded_json(workflow_id, step_id + 1) as recorded;
    end if;
end;
$$;
comment on function dbos.call_step is
'Starts a child once, and gives its output or error, or suspends the workflow until it has one.';

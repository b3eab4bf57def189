-- One transaction of a SQL workflow. All here runs with the caller's rights and settings, and
-- changes the engine's state only through the calls of a simple worker.
--
-- A call's record is what it said comes next. So the last is all that a run needs: its position is
-- that record, with the id of the next step.

create or replace function dbos._sql_signature(p_workflow dbos.sql_workflows)
returns text
language sql immutable as $$
    select quote_ident(p_workflow.function_schema) || '.' || quote_ident(p_workflow.function_name)
        || case when p_workflow.takes_message then '(jsonb, jsonb)' else '(jsonb)' end;
$$;

-- The state of a first call. Raises: 22023.
create or replace function dbos._first_state(p_input jsonb)
returns jsonb
language plpgsql as $$
declare
    v_positional constant jsonb := coalesce(nullif(p_input -> 'positionalArgs', 'null'), '[]');
    v_named constant jsonb := coalesce(nullif(p_input -> 'namedArgs', 'null'), '{}');
begin
    if jsonb_typeof(p_input) not in ('object', 'null') or v_positional <> '[]' and v_named <> '{}'
    then
        perform dbos._refuse('a SQL workflow takes positional arguments or named ones, not both');
    end if;
    return case jsonb_array_length(v_positional)
        when 0 then v_named
        when 1 then v_positional -> 0
        else v_positional
    end;
end;
$$;

-- Where a run that has just been taken stands. Raises: 22023, 22P05.
create or replace function dbos._position_of(p_run dbos.taken_workflow)
returns jsonb
language plpgsql as $$
declare
    v_last jsonb;
begin
    if p_run.cancel_requested then
        return '{"next": "cancel"}';
    elsif json_array_length(p_run.steps) = 0 then
        return jsonb_build_object(
            'step_id', 0, 'next', 'go_on', 'state', dbos._first_state(p_run.input::jsonb)
        );
    end if;

    v_last := jsonb_path_query_array(
        p_run.steps::jsonb, '$[*] ? (!(@.name starts with "DBOS."))'
    ) -> -1;
    return jsonb_build_object('step_id', (v_last -> 'step_id')::integer + 1) || case
        when v_last -> 'error' <> 'null'
            then jsonb_build_object('next', 'fail', 'error', v_last -> 'error')
        when v_last -> 'output' ? 'next' then v_last -> 'output'
        else '{"next": "park"}'
    end;
end;
$$;

-- Calls the function, and gives what is to be recorded. Raises: 22023, and what the function does.
create or replace function dbos._call_sql_function(
    p_workflow dbos.sql_workflows, p_id text, p_position jsonb
)
returns jsonb
language plpgsql as $$
declare
    v_next dbos.next_call;
    v_role constant text := current_setting('role');
    v_path constant text := current_setting('search_path');
    v_zone constant text := current_setting('timezone');
begin
    perform set_config('dbos.workflow_id', p_id, true);
    execute format(
        'select * from %I.%I($1%s)', p_workflow.function_schema, p_workflow.function_name,
        case when p_workflow.takes_message then ', $2' end
    )
    into v_next
    using p_position -> 'state', p_position -> 'message';
    -- At the commit, a violation would end the worker instead of failing the call.
    set constraints all immediate;

    -- The checkpoint needs the role, and the others would change what the next workflow writes.
    if current_setting('role') <> v_role or current_setting('search_path') <> v_path
        or current_setting('timezone') <> v_zone
    then
        perform
            set_config('role', v_role, false), set_config('search_path', v_path, false),
            set_config('timezone', v_zone, false);
    end if;

    if (v_next.action in ('go_on', 'sleep', 'wait_for_message', 'finish')) is not true then
        perform dbos._refuse(format(
            '%s must return dbos.go_on(), dbos.sleep(), dbos.wait_for_message() or dbos.finish()',
            dbos._sql_signature(p_workflow)
        ));
    elsif v_next.action = 'wait_for_message' and not p_workflow.takes_message then
        perform dbos._refuse(format(
            '%s waits for a message, so it needs a second parameter: message jsonb',
            dbos._sql_signature(p_workflow)
        ));
    end if;

    -- Not by stripping nulls, which would reach into the state.
    return jsonb_strip_nulls(jsonb_build_object(
        'next', v_next.action, 'topic', v_next.topic, 'duration_ms', dbos._to_ms(v_next.duration)
    )) || case
        when v_next.state is null then '{}' else jsonb_build_object('state', v_next.state)
    end;
end;
$$;

-- Does what the position says, and gives the next. Null once the run has left this worker.
create or replace function dbos._move_on(
    p_workflow dbos.sql_workflows, p_id text, p_token text, p_position jsonb
)
returns jsonb
language plpgsql as $$
declare
    v_step_id constant integer := p_position ->> 'step_id';
    v_duration constant interval := dbos._to_interval((p_position ->> 'duration_ms')::numeric);
    v_received record;
    v_next jsonb;
    v_is_cancelled boolean;
begin
    case p_position ->> 'next'
        when 'go_on' then
            v_next := dbos._call_sql_function(p_workflow, p_id, p_position);
            v_is_cancelled := dbos.record_step(
                p_id, p_token, v_step_id, p_workflow.function_name, v_next::json
            );
            if v_next ->> 'next' = 'finish' then
                return dbos._move_on(p_workflow, p_id, p_token, v_next);
            elsif v_is_cancelled then
                return '{"next": "cancel"}';
            end if;
            return v_next || jsonb_build_object('step_id', v_step_id + 1);
        when 'sleep' then
            -- One too long for an interval is for ever.
            if not dbos.sleep_step(p_id, p_token, v_step_id, coalesce(v_duration, '99999 years'))
            then
                return p_position || jsonb_build_object('next', 'go_on', 'step_id', v_step_id + 1);
            end if;
        when 'wait_for_message' then
            v_received :=
                dbos.receive_step(p_id, p_token, v_step_id, p_position ->> 'topic', v_duration);
            if not v_received.is_suspended then
                return p_position || jsonb_build_object('next', 'go_on', 'step_id', v_step_id + 2)
                    || case
                        when v_received.is_timed_out then '{}'
                        else jsonb_build_object('message', v_received.message)
                    end;
            end if;
        when 'finish' then
            perform dbos.finish_workflow(p_id, p_token, (p_position -> 'state')::json);
        when 'fail' then
            perform dbos.finish_workflow(p_id, p_token, error => (p_position -> 'error')::json);
        when 'cancel' then
            perform dbos.release_workflow(p_id, p_token, 'cancelled');
        else
            perform dbos.release_workflow(
                p_id, p_token, 'diverged', 'its steps were not recorded by a SQL workflow'
            );
    end case;
    return null;
end;
$$;

-- Counts a failed call, and ends the workflow if it was the last attempt.
create or replace function dbos._fail_call(
    p_workflow dbos.sql_workflows, p_run dbos.taken_workflow, p_position jsonb, p_error json
)
returns void
language plpgsql as $$
begin
    -- Conflicts, and a server that is out of something, are not the function's fault.
    if p_error ->> 'code' ~ '^(40001|40P01|53100|53200|58030)$' then
        p_workflow.max_attempts := 2147483647;
        p_workflow.retry_interval := '20 milliseconds';
        p_workflow.backoff := 2;
        p_workflow.max_retry_interval := '10 seconds';
    end if;

    -- Input or a message that cannot be read would be no better the next time.
    if p_position ->> 'next' is distinct from 'go_on' or not dbos.fail_step(
        p_run.workflow_id, p_run.token, (p_position ->> 'step_id')::integer,
        p_workflow.function_name, p_error, p_workflow.max_attempts, p_workflow.retry_interval,
        p_workflow.backoff, p_workflow.max_retry_interval
    ) then
        perform dbos.finish_workflow(p_run.workflow_id, p_run.token, error => p_error);
    end if;
exception when sqlstate 'DB004' then
    return;
end;
$$;

create or replace function dbos._say_call_error(p_position jsonb, p_code text, p_message text)
returns text
language sql immutable as $$
    select case
        -- If another had stopped it, nothing could record this.
        when p_code = 'DB004' then 'a call cannot cancel or change its own workflow'
        when p_position is null then 'its input cannot be read: ' || p_message
        when p_position ->> 'next' = 'wait_for_message' then
            'its next message cannot be read, so call discard_message before a retry: ' || p_message
        else p_message
    end;
$$;

-- _move_on, from a null position too. An error undoes all that the call did.
create or replace function dbos._advance(
    p_workflow dbos.sql_workflows, p_run dbos.taken_workflow, p_position jsonb
)
returns jsonb
language plpgsql as $$
declare
    v_detail text;
    v_hint text;
    v_context text;
begin
    p_position := coalesce(p_position, dbos._position_of(p_run));
    return dbos._move_on(p_workflow, p_run.workflow_id, p_run.token, p_position);
exception when others or assert_failure then
    get stacked diagnostics
        v_detail = pg_exception_detail, v_hint = pg_exception_hint,
        v_context = pg_exception_context;
    perform dbos._fail_call(p_workflow, p_run, p_position, json_build_object(
        'name', 'PostgresError', 'code', sqlstate,
        'message', dbos._say_call_error(p_position, sqlstate, left(sqlerrm, 32000)),
        'data', json_strip_nulls(json_build_object(
            'detail', nullif(left(v_detail, 32000), ''), 'hint', nullif(left(v_hint, 32000), '')
        )),
        'traceback', left(v_context, 32000)
    ));
    return null;
end;
$$;

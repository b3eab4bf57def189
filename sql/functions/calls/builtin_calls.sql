-- The durable calls that the engine itself carries out. Each act is one function, which takes the
-- item of a workflow that is locked, and gives the step that it recorded or else how long to wait.

-- Puts the item's error in place of a received value that the workflow could not read.
create or replace function dbos._reject_value(p_id text, p_step_id integer, p_item jsonb)
returns json
language plpgsql as $$
begin
    update dbos.operation_outputs as step
    set output = null,
        error = dbos._required('error', p_item ->> 'error'),
        serialization = coalesce(p_item ->> 'serialization', 'portable_json')
    where step.workflow_uuid = p_id and step.function_id = p_step_id;

    perform dbos._answer(
        p_id, array[request.request_id], null, p_item ->> 'error', p_item ->> 'serialization'
    )
    from dbos._request_at(p_id, p_step_id) as request;
    return dbos._recorded_step(p_id, p_step_id);
end;
$$;

-- A write from inside a step has a `writer`, and takes no checkpoint of its own.
create or replace function dbos._record_unless_in_step(p_item jsonb)
returns json
language plpgsql as $$
begin
    return case when p_item ->> 'writer' is null then dbos._record_step(p_item) end;
end;
$$;

-- The acts that concern one step id.
create or replace function dbos._perform_step(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_id constant text := p_item ->> 'workflow_id';
    v_step_id constant integer := dbos._required('step_id', (p_item ->> 'step_id')::integer);
    v_recorded json;
begin
    case p_item ->> 'act'
        when 'sleep' then return dbos._sleep(p_item);
        when 'reject' then return dbos._reject_value(v_id, v_step_id, p_item);
        when 'return_message' then return dbos._return_messages(v_id, array[v_step_id]);
        when 'cancel' then return dbos._cancel_calls(p_item);
        when 'uncancel' then return dbos._uncancel_call(v_id, v_step_id);
        else null;
    end case;

    v_recorded := dbos._recorded_step(v_id, v_step_id);
    if v_recorded is not null then
        return v_recorded;
    end if;

    case p_item ->> 'act'
        when 'look' then return null;
        when 'begin_step' then return dbos._begin_step(p_item);
        when 'store_progress' then return dbos._store_progress(p_item);
        when 'record' then
            return dbos._record_step(
                p_item, p_item ->> 'output', p_item ->> 'error', p_item ->> 'serialization'
            );
        when 'await' then return dbos._await_workflow(p_item);
        when 'select' then return dbos._select_workflow(p_item);
        when 'send' then return dbos._send_from_workflow(p_item);
        when 'recv' then return dbos._recv(p_item);
        when 'ask' then return dbos._ask_from_workflow(p_item);
        when 'get_reply' then return dbos._await_reply(p_item);
        when 'reply' then return dbos._reply(p_item);
        when 'hear_cancel' then return dbos._hear_cancel(p_item);
        when 'set_event' then return dbos._set_event(p_item);
        when 'get_event' then return dbos._await_event(p_item);
        when 'write_stream' then return dbos._write_stream(p_item);
        when 'close_stream' then return dbos._close_stream(p_item);
        when 'read_stream' then return dbos._await_stream_value(p_item);
        else
            raise exception 'act % is unknown', quote_nullable(p_item ->> 'act')
                using errcode = '22023';
    end case;
end;
$$;

create or replace function dbos._perform(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_id constant text := p_item ->> 'workflow_id';
begin
    case p_item ->> 'act'
        when 'join' then return dbos._join_workflows(p_item);
        when 'require_format' then return dbos._require_format(v_id);
        when 'fire_timers' then return dbos._fire_timers(p_item);
        when 'amend_input' then return dbos._amend_input(p_item);
        when 'amend_output' then return dbos._amend_output(p_item);
        when 'note_key' then return dbos._note_key(p_item);
        when 'store_frontier' then
            return dbos._store_frontier(
                v_id, dbos._required('frontier', nullif(p_item -> 'frontier', 'null'))
            );
        else return dbos._perform_step(p_item);
    end case;
end;
$$;

-- By its first key, since parsing a record would mean parsing its payload.
create or replace function dbos._is_waiting(p_answer json)
returns boolean
language sql stable as $$
    select starts_with(p_answer::text, '{"wake_at"');
$$;

-- Safe to repeat, which is also how a waiting step looks again.
-- Locks: each item's workflow, skipping the busy ones. Raises: 22023, 23503.
create or replace function dbos.perform_steps(items jsonb)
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
            detail := dbos._perform(v_item);
            if dbos._is_waiting(detail) then
                verdict := 'waiting';
            end if;
        end if;
        return next;
    end loop;
end;
$$;
comment on function dbos.perform_steps is
'Sleeps, sends, receives, awaits and so on, each with its checkpoint. The detail is the record.';

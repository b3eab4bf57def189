-- Ask and reply. A request is a message with a row in `requests`, which holds its reply.

-- Gives the request's id. A workflow that has ended is sent nothing, since its asker is told so.
-- Safe to repeat with the same key.
-- Locks: the workflow's key. Raises: 22023, 23503.
create or replace function dbos.submit_request(
    workflow_id text,
    message text,
    topic text default null,
    idempotency_key text default null,
    serialization text default null
)
returns text
language plpgsql as $$
#variable_conflict use_variable
declare
    v_key constant text :=
        coalesce(dbos._checked_name('idempotency_key', idempotency_key), gen_random_uuid()::text);
    v_id constant text := dbos._message_id(v_key, dbos._required('workflow_id', workflow_id));
begin
    perform from dbos.notifications as sent
    where sent.message_uuid = v_id
        and not exists (select from dbos.requests as request where request.request_id = v_id);
    if found then
        perform dbos._refuse(format(
            'idempotency_key %L is that of a message which was sent, and has no reply', v_key
        ));
    end if;

    perform from dbos.workflow_status as workflow
    where workflow.workflow_uuid = workflow_id and dbos._has_ended(workflow.status);
    if not found then
        perform dbos._send(workflow_id, message, topic, v_key, serialization);
        insert into dbos.requests (request_id, workflow_uuid)
        select sent.message_uuid, workflow_id from dbos.notifications as sent
        where sent.message_uuid = v_id
        on conflict do nothing;
    end if;
    return v_id;
end;
$$;
comment on function dbos.submit_request is
'Sends encoded text that wants a reply, and returns its id. For SDKs; others call ask_workflow.';

-- Stable, so that the reply and the workflow's status are of one snapshot.
create or replace function dbos.request_outcome(
    workflow_id text,
    request_id text,
    out status text,
    out output text,
    out error text,
    out serialization text
)
language plpgsql stable as $$
#variable_conflict use_variable
declare
    v_is_read boolean;
    v_status text;
begin
    if not dbos._reads_tables() then
        select * into status, output, error, serialization
        from dbos._granted_request_outcome(workflow_id, request_id);
        return;
    end if;

    select stored.output, stored.error, stored.serialization, sent.consumed
    into output, error, serialization, v_is_read
    from dbos.requests as stored
    inner join dbos.notifications as sent on stored.request_id = sent.message_uuid
    where stored.request_id = request_id and sent.destination_uuid = workflow_id;
    if serialization is not null then
        status := case when error is null then 'replied' else 'rejected' end;
        return;
    end if;

    select workflow.status into v_status
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = workflow_id;

    serialization := 'portable_json';
    if found and not dbos._has_ended(v_status) and v_is_read is not null then
        status := 'waiting';
        error := format(
            'workflow %L has not replied yet, and the request stands: it %s', workflow_id,
            case
                when not dbos._is_active(v_status) then 'is parked'
                when v_is_read then 'has received it. Only recv_request can reply'
                else 'has not received it'
            end
        );
        error := dbos._engine_error('TimeoutError', error);
    else
        status := 'rejected';
        error := dbos._engine_error('NoReply', format('workflow %L %s', workflow_id, case
            when v_status is null then 'has been deleted'
            when not dbos._has_ended(v_status) then 'no longer has the request, or its reply'
            when v_is_read then format('received the request, and ended (%s)', v_status)
            else format('has ended (%s) without receiving the request', v_status) || case
                when not v_is_read then ', which it still would if it were resumed or retried'
                else ''
            end
        end));
    end if;
end;
$$;
comment on function dbos.request_outcome is
'A request''s reply as stored text: `replied`, `rejected`, or `waiting` with why. For SDKs.';

-- Commits the request, and between looks. Raises: 22023, 23503.
create or replace procedure dbos.ask_workflow(
    workflow_id text,
    message json,
    topic text default null,
    timeout interval default '60 seconds',
    idempotency_key text default null,
    inout status text default null,
    inout reply json default null,
    inout error json default null
)
language plpgsql as $$
#variable_conflict use_variable
declare
    v_started constant timestamptz := clock_timestamp();
    v_pause double precision;
    v_request_id text;
begin
    perform dbos._checked_duration('timeout', dbos._to_ms(timeout));
    v_request_id := dbos.submit_request(
        workflow_id, dbos._checked_payload('message', message::text), topic,
        coalesce(idempotency_key, dbos._generated_key_prefix() || gen_random_uuid())
    );

    loop
        select answer.status, dbos._to_json(answer.output), dbos._to_json(answer.error)
        into status, reply, error
        from dbos.request_outcome(workflow_id, v_request_id) as answer;
        exit when status <> 'waiting' or dbos._is_time_up(v_started, timeout);
        call dbos._pause(v_pause);
    end loop;
    commit;
end;
$$;
comment on procedure dbos.ask_workflow is
'Sends a message and waits: `replied`, `rejected` or still `waiting`. Not in a transaction.';

-- Answers those of a locked workflow's requests that have no answer.
create or replace function dbos._answer(
    p_id text, p_request_ids text[], p_output text, p_error text, p_serialization text
)
returns void
language plpgsql as $$
declare
    v_request_id text;
begin
    for v_request_id in
        update dbos.requests as request
        set output = p_output,
            error = p_error,
            serialization = coalesce(p_serialization, 'portable_json')
        where request.request_id = any(p_request_ids) and request.serialization is null
        returning request.request_id
    loop
        perform dbos._signal(p_id, 'reply', v_request_id);
        perform dbos._notify_readers('dbos_pg_replies', p_id, v_request_id);
    end loop;
end;
$$;

create or replace function dbos._leave_unanswered(p_id text, p_request_ids text[], p_why text)
returns void
language sql as $$
    select dbos._answer(
        p_id, p_request_ids, null, dbos._engine_error('NoReply', p_why), 'portable_json'
    );
$$;

-- No row if that step received a plain message, or is a fork's copy.
create or replace function dbos._request_at(p_id text, p_step_id integer)
returns setof dbos.requests
language sql stable as $$
    select request.* from dbos.requests as request
    where request.workflow_uuid = p_id and request.received_step_id = p_step_id
        -- It may have been put back since.
        and (
            select sent.consumed_by_function_id from dbos.notifications as sent
            where sent.message_uuid = request.request_id
        ) = p_step_id;
$$;

-- Raises: 22023.
create or replace function dbos._reply(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_id constant text := p_item ->> 'workflow_id';
    v_received_at constant integer :=
        dbos._required('request_step_id', (p_item ->> 'request_step_id')::integer);
    v_request dbos.requests;
begin
    if num_nonnulls(p_item ->> 'output', p_item ->> 'error') <> 1 then
        perform dbos._refuse('a reply must have either an output or an error');
    end if;

    select request.* into v_request from dbos._request_at(v_id, v_received_at) as request;
    if v_request.reply_step_id is not null then
        perform dbos._refuse(format('the request of step %s has had its reply', v_received_at));
    elsif v_request.serialization is not null then
        raise warning 'workflow % was run again, and the request of step % keeps its first reply',
            quote_literal(v_id), v_received_at;
    end if;

    update dbos.requests as request set reply_step_id = (p_item ->> 'step_id')::integer
    where request.request_id = v_request.request_id;
    perform dbos._answer(
        v_id, array[v_request.request_id], p_item ->> 'output', p_item ->> 'error',
        p_item ->> 'serialization'
    );
    return dbos._record_step(p_item);
end;
$$;

create or replace function dbos._ask_from_workflow(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_request_id constant text := dbos.submit_request(
        p_item ->> 'subject_id', p_item ->> 'message', p_item ->> 'topic',
        p_item ->> 'idempotency_key', p_item ->> 'serialization'
    );
begin
    update dbos.requests as request
    set asker_id = p_item ->> 'workflow_id', ask_step_id = (p_item ->> 'step_id')::integer
    where request.request_id = v_request_id;
    return dbos._record_step(p_item, to_json(v_request_id)::text);
end;
$$;

-- True while the workflow that last asked this has yet to record the reply, at its next step.
create or replace function dbos._is_reply_awaited(p_request_id text)
returns boolean
language plpgsql stable as $$
begin
    return exists (
        select from dbos.requests as request
        inner join dbos.workflow_status as asker on request.asker_id = asker.workflow_uuid
        where request.request_id = p_request_id and not dbos._has_ended(asker.status) and (
            select bool_and(step.function_id = request.ask_step_id
                and step.output is not distinct from to_json(p_request_id)::text)
            from dbos.operation_outputs as step
            where step.workflow_uuid = request.asker_id
                and step.function_id between request.ask_step_id and request.ask_step_id + 1
        )
    );
end;
$$;

create or replace function dbos._await_reply(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_give_up_at constant bigint := dbos._give_up_at(p_item);
    v_answer constant record :=
        dbos.request_outcome(p_item ->> 'subject_id', p_item ->> 'request_id');
begin
    -- As in _await_workflow, a deadline or a cancel that both share is no error of the other's.
    if v_answer.status = 'rejected' and dbos._is_stopping(p_item ->> 'workflow_id') and exists (
        select from dbos.workflow_status as workflow
        where workflow.workflow_uuid = p_item ->> 'subject_id'
            and workflow.status is not distinct from 'CANCELLED'
    ) and not exists (
        select from dbos.requests as request
        where request.request_id = p_item ->> 'request_id' and request.serialization is not null
    ) then
        return dbos._waiting_until(dbos._never());
    end if;

    return coalesce(
        case when v_answer.status = 'waiting' then dbos._waiting_until(v_give_up_at) end,
        dbos._record_step(p_item, v_answer.output, v_answer.error, v_answer.serialization)
    );
end;
$$;

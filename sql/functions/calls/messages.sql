-- The stored form of a topic. Unlike a name, a topic may be empty.
create or replace function dbos._checked_topic(p_topic text)
returns text
language sql as $$
    select case
        when p_topic is null then '__null__topic__'
        when octet_length(p_topic) > 512 then dbos._checked_name('topic', p_topic)
        else p_topic
    end;
$$;

-- The official form, unless the key hides where it ends: `a::b` to `c` is not `a` to `b::c`.
create or replace function dbos._message_id(p_key text, p_destination_id text)
returns text
language sql immutable as $$
    select case
        when strpos(p_key || ':', '::') = 0 then p_key || '::' || p_destination_id
        else '::' || length(p_key)::text || ':' || p_key || p_destination_id
    end;
$$;

-- Safe to repeat with the same key.
-- Locks: the destination's key. Raises: 22023; 23503, as the official function does, for an
-- unknown destination.
create or replace function dbos._send(
    p_destination_id text, p_message text, p_topic text, p_key text, p_serialization text
)
returns void
language plpgsql as $$
declare
    v_status text;
begin
    perform dbos._checked_id('destination_id', dbos._required('destination_id', p_destination_id));
    select workflow.status into v_status
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_destination_id
    for key share;
    if not found then
        raise exception 'destination_id % does not exist', quote_literal(p_destination_id)
            using errcode = '23503';
    end if;

    insert into dbos.notifications (
        message_uuid, destination_uuid, topic, message, serialization, created_at_epoch_ms
    )
    values (
        coalesce(dbos._message_id(p_key, p_destination_id), gen_random_uuid()::text),
        p_destination_id,
        dbos._checked_topic(p_topic), dbos._required('message', p_message),
        dbos._checked_serialization(p_serialization), dbos._now_ms()
    )
    on conflict do nothing;

    if not found then
        perform dbos._report_sent(
            dbos._message_id(p_key, p_destination_id), p_destination_id,
            dbos._checked_topic(p_topic), p_message, coalesce(p_serialization, 'portable_json')
        );
    elsif dbos._has_ended(v_status) then
        -- It is stored all the same, for a resume, a retry or a rewind.
        raise warning 'workflow % has ended (%), so it will not read this message unless it is '
            'run again', quote_literal(p_destination_id), v_status
            using errcode = '01DB2';
    end if;
end;
$$;

-- The signature is the official one.
create or replace function dbos.send_message(
    destination_id text, message json, topic text default null, message_id text default null
)
returns void
language plpgsql as $$
begin
    perform dbos._send(
        destination_id, dbos._checked_payload('message', message::text), topic,
        dbos._checked_name('message_id', message_id), null
    );
end;
$$;
comment on function dbos.send_message is
'Sends a message to a workflow. A message_id is delivered once to each destination.';

-- Locks: the destinations' keys, in id order.
create or replace function dbos.submit_messages(messages jsonb)
returns void
language plpgsql as $$
begin
    if jsonb_array_length(messages) > 1 then
        perform from dbos.workflow_status as workflow
        where workflow.workflow_uuid = any(
            dbos._text_array(jsonb_path_query_array(messages, '$[*].destination_id'))
        )
        order by workflow.workflow_uuid
        for key share;
    end if;

    perform dbos._send(
        given.destination_id, given.message, given.topic,
        dbos._checked_name('idempotency_key', given.idempotency_key), given.serialization
    )
    from jsonb_to_recordset(messages) as given (
        destination_id text, message text, topic text, idempotency_key text, serialization text
    );
end;
$$;
comment on function dbos.submit_messages is
'Sends encoded messages, all or none. For SDKs; others call dbos.send_message.';

create or replace function dbos._send_from_workflow(p_item jsonb)
returns json
language plpgsql as $$
begin
    perform dbos.submit_messages(p_item -> 'messages');
    return dbos._record_unless_in_step(p_item);
end;
$$;

create or replace function dbos._next_message(p_id text, p_topic text)
returns text
language plpgsql stable as $$
begin
    return (
        select sent.message_uuid
        from dbos.notifications as sent
        where sent.destination_uuid = p_id
            and coalesce(sent.topic, '__null__topic__') = p_topic
            and not sent.consumed
        order by sent.arrival nulls first, sent.created_at_epoch_ms
        limit 1
    );
end;
$$;

create or replace function dbos._recv(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_topic constant text := dbos._checked_topic(p_item ->> 'topic');
    v_give_up_at constant bigint := dbos._give_up_at(p_item);
    v_message_id constant text := dbos._next_message(p_item ->> 'workflow_id', v_topic);
    v_taken record;
begin
    if dbos._is_cancelled(p_item) then
        return dbos._waiting_until(dbos._never());
    end if;

    update dbos.notifications as sent
    set consumed = true, consumed_by_function_id = (p_item ->> 'step_id')::integer
    where sent.message_uuid = v_message_id
    returning sent.message, sent.serialization into v_taken;

    if not found then
        return dbos._wait_or_time_out(p_item, v_give_up_at);
    end if;

    update dbos.requests as request set received_step_id = (p_item ->> 'step_id')::integer
    where request.request_id = v_message_id;
    return dbos._record_step(p_item, v_taken.message, null, v_taken.serialization);
end;
$$;

-- Undoes these receives, whose messages the body never saw.
create or replace function dbos._return_messages(p_id text, p_step_ids integer[])
returns json
language plpgsql as $$
begin
    delete from dbos.operation_outputs as step
    where step.workflow_uuid = p_id and step.function_id = any(p_step_ids)
        and step.function_name = 'DBOS.recv';

    update dbos.notifications as sent set consumed = false, consumed_by_function_id = null
    where sent.destination_uuid = p_id and sent.consumed_by_function_id = any(p_step_ids);
    return null;
end;
$$;

-- Official readers do not say that they wait, so their channels always notify.
create or replace function dbos._notify_readers(p_channel text, p_id text, p_key text)
returns void
language sql as $$
    select pg_notify(p_channel, p_id || '::' || p_key)
    where octet_length(p_id || '::' || p_key) < 8000
        and current_setting('dbos.notify', true) is distinct from 'off';
$$;

-- The function and the trigger have the official names, so that there is only one of each.
create or replace function dbos.notifications_function()
returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform dbos._notify_readers(
        'dbos_notifications_channel', new.destination_uuid, coalesce(new.topic, '__null__topic__')
    );
    return new;
end;
$$;
comment on function dbos.notifications_function is 'Tells listeners of a new message.';

create or replace trigger dbos_notifications_trigger
after insert on dbos.notifications
for each row execute function dbos.notifications_function();

-- Looking at a workflow's messages, and taking one out of its way.

create or replace function dbos._message_state(p_sent dbos.notifications)
returns text
language plpgsql stable as $$
begin
    return case
        when p_sent.discarded_at is not null then 'discarded'
        when not p_sent.consumed then 'unread'
        when exists (
            select from dbos.operation_outputs as step
            where step.workflow_uuid = p_sent.destination_uuid
                and step.function_id = p_sent.consumed_by_function_id and step.error is not null
        ) then 'rejected'
        else 'received'
    end;
end;
$$;

-- Raises: DB002.
create or replace function dbos.list_workflow_messages(
    workflow_id text, with_payloads boolean default true
)
returns table (
    message_id text, topic text, state text, step_id integer, sent_at timestamptz,
    discarded_at timestamptz, message jsonb, serialization text
)
language plpgsql stable as $$
begin
    perform from dbos.workflow_status as workflow where workflow.workflow_uuid = workflow_id;
    if not found then
        perform dbos._not_found(workflow_id);
    end if;

    return query
    select
        sent.message_uuid, nullif(sent.topic, '__null__topic__'), dbos._message_state(sent),
        sent.consumed_by_function_id, dbos._to_timestamp(sent.created_at_epoch_ms),
        dbos._to_timestamp(sent.discarded_at),
        case when with_payloads then dbos._to_jsonb(sent.message) end, sent.serialization
    from dbos.notifications as sent
    where sent.destination_uuid = workflow_id and not dbos._is_spent(sent)
    order by sent.arrival nulls first, sent.created_at_epoch_ms;
end;
$$;
comment on function dbos.list_workflow_messages is
'A workflow''s messages, oldest first: `unread`, `received`, `rejected` or `discarded`.';

-- message_id is as listed, or else the sender's idempotency key. Safe to repeat.
-- Locks: the workflow. Raises: 22023, DB002.
create or replace function dbos.discard_message(workflow_id text, message_id text)
returns text
language plpgsql as $$
declare
    v_sent dbos.notifications;
    v_state text;
begin
    perform dbos._required('message_id', message_id), dbos._lock_workflow(workflow_id);

    select sent.* into v_sent
    from dbos.notifications as sent
    where sent.message_uuid in (message_id, dbos._message_id(message_id, workflow_id))
        and sent.destination_uuid = workflow_id
    order by sent.message_uuid <> message_id
    limit 1;
    if not found then
        perform dbos._refuse(
            format('workflow %L has no message %L', workflow_id, message_id),
            'list_workflow_messages, or "dbos-pg workflow messages", gives their ids.'
        );
    end if;

    v_state := dbos._message_state(v_sent);
    if v_state in ('received', 'discarded') then
        return 'already_' || v_state;
    end if;

    -- The row stays, for its key. With no step, no retry gives it back and no rewind deletes it.
    update dbos.notifications as sent
    set consumed = true, consumed_by_function_id = null, discarded_at = dbos._now_ms()
    where sent.message_uuid = v_sent.message_uuid;
    perform dbos._leave_unanswered(workflow_id, array[v_sent.message_uuid], format(
        'the request to workflow %L was discarded', workflow_id
    ));
    perform dbos._audit(
        'discard_message', 'workflow', array[workflow_id],
        jsonb_build_object('message_id', v_sent.message_uuid)
    );
    return 'discarded';
end;
$$;
comment on function dbos.discard_message is
'Discards an unread or rejected message: `discarded`, `already_received`, `already_discarded`.';

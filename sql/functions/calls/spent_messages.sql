-- The messages that earlier generations received. One with a key keeps its row for a while, so that
-- a repeat still conflicts with it, whoever sends that and at whatever isolation level. Its topic
-- then holds the time until which it stays, since the official index on topics is the only one.

create or replace function dbos._spent_topic(p_until bigint)
returns text
language sql immutable as $$
    select 'dbosspentuntil' || lpad(p_until::text, 19, '0');
$$;

create or replace function dbos._is_spent(p_sent dbos.notifications)
returns boolean
language sql immutable as $$
    select p_sent.consumed and starts_with(p_sent.topic, 'dbosspentuntil') is true;
$$;

-- How a key starts that a client made up, only to repeat its own call after a lost reply.
create or replace function dbos._generated_key_prefix()
returns text
language sql immutable as $$
    select 'dbos_pg:';
$$;

-- The read messages of a workflow's present generation. Three ranges, which pass over the spent.
create or replace function dbos._read_messages(p_id text)
returns table (message_id text, step_id integer)
language sql stable as $$
    select sent.message_uuid, sent.consumed_by_function_id from dbos.notifications as sent
    where sent.destination_uuid = p_id and sent.consumed and sent.topic < dbos._spent_topic(0)
    union all
    select sent.message_uuid, sent.consumed_by_function_id from dbos.notifications as sent
    where sent.destination_uuid = p_id and sent.consumed
        and sent.topic > dbos._spent_topic(dbos._never())
    union all
    select sent.message_uuid, sent.consumed_by_function_id from dbos.notifications as sent
    where sent.destination_uuid = p_id and sent.consumed and sent.topic is null;
$$;

-- Ends a locked workflow's generation. What the receives p_unheard took is unread again.
create or replace function dbos._spend_messages(p_id text, p_unheard integer[])
returns void
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
    v_unheard text[];
    v_spent text[];
begin
    select
        array_agg(taken.message_id) filter (where taken.step_id = any(p_unheard)),
        array_agg(taken.message_id) filter (where (taken.step_id = any(p_unheard)) is not true)
    into v_unheard, v_spent
    from dbos._read_messages(p_id) as taken;

    update dbos.notifications as sent set consumed = false, consumed_by_function_id = null
    where sent.message_uuid = any(v_unheard);

    perform dbos._leave_unanswered(p_id, v_spent, format(
        'workflow %L received the request, and continued as new without replying', p_id
    ));
    update dbos.requests as request set received_step_id = null, reply_step_id = null
    where request.workflow_uuid = p_id and request.received_step_id is not null;

    delete from dbos.notifications as sent
    where sent.destination_uuid = p_id
        and sent.topic between dbos._spent_topic(0) and dbos._spent_topic(v_now)
        and dbos._is_spent(sent) and not dbos._is_reply_awaited(sent.message_uuid);

    delete from dbos.notifications as sent
    where sent.message_uuid = any(v_spent) and strpos(sent.message_uuid, '::') = 0;

    update dbos.notifications as sent
    set topic = dbos._spent_topic(v_now + case
            when starts_with(sent.message_uuid, dbos._generated_key_prefix()) then 300000
            else 86400000
        end),
        message = 'null',
        serialization = 'portable_json',
        consumed_by_function_id = null
    where sent.message_uuid = any(v_spent);
end;
$$;

-- What a suspended workflow waits for, and the messages that it leaves unread meanwhile.

-- One row for each durable call that a workflow was suspended in, and for its timer and locks.
create or replace function dbos._waits_of(p_id text)
returns table (
    wait_id bigint, step_id integer, kind text, subject_id text, key text, until_at bigint,
    call_name text, awaited text
)
language sql stable as $$
    select
        wait.wait_id, wait.step_id, wait.kind, wait.subject_id, wait.key, wait.until_at,
        case wait.kind
            when 'message' then 'DBOS.recv'
            when 'event' then 'DBOS.getEvent'
            when 'stream' then 'DBOS.readStream'
            when 'reply' then 'DBOS.getReply'
            when 'outcome' then case
                when wait.alike = 1 or wait.awaits_all then 'DBOS.getResult'
                else 'DBOS.selectWorkflow'
            end
        end,
        case wait.kind
            when 'message' then 'a message ' || dbos._say_topic(wait.key)
            when 'event' then format('event %L of workflow %L', wait.key, wait.subject_id)
            when 'reply' then format('a reply from workflow %L', wait.subject_id)
            when 'stream' then format(
                'value %s of stream %L of workflow %L',
                wait.stream_offset, wait.key, wait.subject_id
            )
            when 'outcome' then format('workflow %L', wait.subject_id) || case
                when wait.alike = 1 then ''
                when wait.awaits_all then format(' and %s more', wait.alike - 1)
                else format(' or any of %s more', wait.alike - 1)
            end
        end
    from (
        select distinct on (stored.step_id, stored.kind)
            stored.*, count(*) over (partition by stored.step_id, stored.kind) as alike
        from dbos.waits as stored
        where stored.workflow_uuid = p_id and stored.kind not in ('retry', 'result')
            -- The end of the workflow that was asked, or writes the stream, is a part of that wait.
            and not (stored.kind = 'outcome' and stored.step_id in (
                select other.step_id from dbos.waits as other
                where other.workflow_uuid = p_id and other.kind in ('reply', 'stream')
            ))
        order by stored.step_id, stored.kind, stored.wait_id
    ) as wait;
$$;

-- A sentence on the topics that hold unread messages, besides the awaited one. Null if none does.
create or replace function dbos._say_unread_topics(p_id text, p_awaited text)
returns text
language plpgsql stable as $$
declare
    v_most constant integer := 5;
    v_topics text[];
begin
    -- One look at the index for each topic, however many messages it has.
    with recursive unread (topic) as (
        select min(coalesce(message.topic, '__null__topic__'))
        from dbos.notifications as message
        where message.destination_uuid = p_id and not message.consumed
        union all
        select (
            select min(coalesce(message.topic, '__null__topic__'))
            from dbos.notifications as message
            where message.destination_uuid = p_id and not message.consumed
                and coalesce(message.topic, '__null__topic__') > unread.topic
        )
        from unread
        where unread.topic is not null
    )
    select array(
        select dbos._say_topic(unread.topic)
        from unread
        where unread.topic <> p_awaited
        limit v_most + 1
    ) into v_topics;

    return ' It has unread messages ' || nullif(array_to_string(v_topics[:v_most], ', '), '')
        || case when cardinality(v_topics) > v_most then ', and on more.' else '.' end;
end;
$$;

create or replace function dbos._explain_waits(p_id text)
returns table (reason text, detail text, hint text)
language sql stable as $$
    select
        case wait.kind
            when 'sleep' then 'sleeping'
            when 'timer' then 'sleeping'
            when 'outcome' then 'waiting_for_workflow'
            else 'waiting_for_' || wait.kind
        end,
        case wait.kind
            when 'sleep' then 'It sleeps'
            when 'timer' then 'It waits for an asyncio timer'
            when 'lock' then 'It also waits on a lock, queue or event inside its process'
            else 'It waits for ' || wait.awaited
        end || case
            when wait.until_at = dbos._never() then ''
            when wait.kind = 'lock' then ', and looks again at ' || dbos._say_time(wait.until_at)
            else ' until ' || dbos._say_time(wait.until_at)
        end || concat(
            '.', case when wait.kind = 'message' then dbos._say_unread_topics(p_id, wait.key) end
        ),
        case
            when wait.subject_id is null then null
            when wait.kind = 'message' then dbos._call_hint('send_message', p_id, concat(
                ', ''"your message"''', ', ' || quote_literal(nullif(wait.key, '__null__topic__'))
            ))
            else format('select * from dbos.explain_workflow(%L);', wait.subject_id)
        end
    from dbos._waits_of(p_id) as wait
    order by wait.kind = 'lock', wait.step_id, wait.wait_id;
$$;

-- Unread messages on topics that their workflows do not wait on, beside a topic that they do. Many
-- a program leaves one for later, so it counts after an hour, or once it has lain for five minutes
-- and for longer than the wait has left.
create or replace function dbos._overlooked_messages(p_now bigint)
returns table (workflow_id text, topic text, sent_at bigint, awaited_topic text)
language sql stable as $$
    select
        wait.workflow_uuid, coalesce(sent.topic, '__null__topic__'), sent.created_at_epoch_ms,
        wait.key
    from dbos.waits as wait
    inner join dbos.notifications as sent on wait.workflow_uuid = sent.destination_uuid
    where wait.kind = 'message' and not sent.consumed
        and sent.created_at_epoch_ms
            <= p_now - greatest(300000, least(3600000, wait.until_at - p_now))
        and not exists (
            select from dbos.waits as other
            where other.workflow_uuid = wait.workflow_uuid and other.kind = 'message'
                and other.key = coalesce(sent.topic, '__null__topic__')
        );
$$;

create or replace function dbos._explain_unread(p_id text, p_now bigint)
returns table (reason text, detail text, hint text)
language sql stable as $$
    select
        'unread_messages',
        format(
            'It waits for a message %s, while one %s has been unread for %s. Unless it reads that '
            'one later, the sender and the workflow disagree on the topic.',
            dbos._say_topic(unread.awaited_topic), dbos._say_topic(unread.topic),
            dbos._say_span(unread.sent_at, p_now)
        ),
        format('select * from dbos.list_workflow_messages(%L);', p_id)
    from dbos._overlooked_messages(p_now) as unread
    where unread.workflow_id = p_id
    order by unread.sent_at, unread.awaited_topic
    limit 1;
$$;

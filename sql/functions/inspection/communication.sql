-- What a workflow has been sent, waits for and has published. Each gives a page of previews, so
-- that it costs the same however much the workflow holds. An unknown workflow has no rows.

-- A run that has only just begun to wait is still in its worker's memory, and is not listed.
create or replace function dbos.list_awaited_topics(workflow_id text, max_rows integer default 100)
returns table (topic text)
language plpgsql stable as $$
declare
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
begin
    return query
    select nullif(wait.key, '__null__topic__')
    from dbos.waits as wait
    inner join dbos.workflow_status as workflow using (workflow_uuid)
    where wait.workflow_uuid = workflow_id and wait.kind = 'message' and workflow.status = 'PENDING'
    group by wait.key
    order by min(wait.step_id)
    limit v_limit;
end;
$$;
comment on function dbos.list_awaited_topics is
'The topics on which a suspended workflow waits for a message. Null is no topic.';

-- Raises: 22023.
create or replace function dbos.list_unread_messages(
    workflow_id text,
    start integer default 0,
    max_rows integer default 100,
    max_chars integer default 1000
)
returns table (
    message_id text, topic text, sent_at timestamptz, wants_reply boolean, preview text,
    bytes integer, serialization text
)
language plpgsql stable as $$
declare
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
    v_chars constant integer := dbos._checked_count('max_chars', max_chars);
begin
    if start < 0 then
        perform dbos._refuse('start must not be negative');
    end if;

    return query
    select
        page.message_uuid, nullif(page.topic, '__null__topic__'),
        dbos._to_timestamp(page.created_at_epoch_ms),
        (select true from dbos.requests as request where request.request_id = page.message_uuid)
        is not null,
        substr(page.message, 1, v_chars), octet_length(page.message), page.serialization
    from (
        select sent.*
        from dbos.notifications as sent
        where sent.destination_uuid = workflow_id and not sent.consumed
        order by
            coalesce(sent.topic, '__null__topic__'), sent.arrival nulls first,
            sent.created_at_epoch_ms
        limit v_limit offset start
    ) as page;
end;
$$;
comment on function dbos.list_unread_messages is
'A page of a workflow''s unread messages, by topic and then in the order that it will read them.';

-- Raises: 22023.
create or replace function dbos.list_event_previews(
    workflow_id text,
    start_key text default '',
    max_rows integer default 100,
    max_chars integer default 1000
)
returns table (key text, preview text, bytes integer, serialization text)
language plpgsql stable as $$
declare
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
    v_chars constant integer := dbos._checked_count('max_chars', max_chars);
begin
    return query
    select
        event.key, substr(event.value, 1, v_chars), octet_length(event.value), event.serialization
    from dbos.workflow_events as event
    where event.workflow_uuid = workflow_id and event.key >= coalesce(start_key, '')
    order by event.key
    limit v_limit;
end;
$$;
comment on function dbos.list_event_previews is
'A page of a workflow''s events by key, with the start and the size of each latest value.';

-- Raises: 22023.
create or replace function dbos.list_streams(
    workflow_id text, start_key text default '', max_rows integer default 100
)
returns table (key text, length integer, state text)
language plpgsql stable as $$
declare
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
    v_has_ended constant boolean := (
        select dbos._has_ended(workflow.status) from dbos.workflow_status as workflow
        where workflow.workflow_uuid = workflow_id
    );
begin
    -- Two looks at the index for each stream, however long it is.
    return query
    with recursive stream (name, number) as (
        select min(entry.key), 1 from dbos.streams as entry
        where entry.workflow_uuid = workflow_id and entry.key >= coalesce(start_key, '')
        union all
        select
            (
                select min(entry.key) from dbos.streams as entry
                where entry.workflow_uuid = workflow_id and entry.key > stream.name
            ),
            stream.number + 1
        from stream
        where stream.name is not null and stream.number < v_limit
    )
    select
        stream.name, latest."offset" + (not latest.is_end)::integer,
        case when latest.is_end then 'closed' when v_has_ended then 'ended' else 'open' end
    from stream
    cross join lateral (
        select entry."offset", entry.value = dbos._close_marker() as is_end
        from dbos.streams as entry
        where entry.workflow_uuid = workflow_id and entry.key = stream.name
        order by entry."offset" desc
        limit 1
    ) as latest;
end;
$$;
comment on function dbos.list_streams is
'A page of a workflow''s streams by key: `open`, `closed`, or `ended` along with the workflow.';

-- Raises: 22023.
create or replace function dbos.list_stream_previews(
    workflow_id text,
    key text,
    start integer default 0,
    max_rows integer default 100,
    max_chars integer default 1000
)
returns table ("offset" integer, attempt integer, preview text, bytes integer, serialization text)
language plpgsql stable as $$
#variable_conflict use_variable
declare
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
    v_chars constant integer := dbos._checked_count('max_chars', max_chars);
begin
    return query
    select
        entry."offset", coalesce(entry.attempt, 1), substr(entry.value, 1, v_chars),
        octet_length(entry.value), entry.serialization
    from dbos.streams as entry
    where entry.workflow_uuid = workflow_id and entry.key = key
        and entry."offset" >= coalesce(start, 0) and entry.value <> dbos._close_marker()
    order by entry."offset"
    limit v_limit;
end;
$$;
comment on function dbos.list_stream_previews is
'A page of a stream from offset `start`, with the start and the size of each value.';

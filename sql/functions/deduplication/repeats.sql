-- What a caller hears when an id or a message's key has been used before. A plain repeat is what
-- they are for, so it gets a notice. One with a different payload gets a warning.

-- False if that cannot be told: in other formats, one value may be encoded in many ways.
create or replace function dbos._payloads_differ(
    p_one text, p_serialization text, p_other text, p_other_serialization text, p_is_input boolean
)
returns boolean
language plpgsql immutable as $$
declare
    v_one jsonb;
    v_other jsonb;
begin
    if (
        p_one <> p_other and p_serialization = 'portable_json'
        and p_other_serialization = 'portable_json'
    ) is not true then
        return false;
    end if;

    v_one := dbos._to_jsonb(p_one);
    v_other := dbos._to_jsonb(p_other);
    if not p_is_input then
        return v_one <> v_other;
    end if;
    -- Either part of an input may be missing or null.
    return exists (
        select
        from (values ('positionalArgs', '[]'::jsonb), ('namedArgs', '{}')) as part (key, empty)
        where coalesce(nullif(v_one -> part.key, 'null'), part.empty)
            <> coalesce(nullif(v_other -> part.key, 'null'), part.empty)
    );
end;
$$;

create or replace function dbos._report_existing(
    p_id text, p_row dbos.workflow_status, p_input text
)
returns void
language plpgsql as $$
declare
    v_existing record;
begin
    select workflow.status, dbos._payloads_differ(
        kept.input, workflow.serialization, p_input, p_row.serialization, true
    ) and not exists (
        select from dbos.workflow_input as stored
        where stored.workflow_uuid = p_id and stored.given_digest = dbos._payload_digest(p_input)
    ) as differs
    into v_existing
    from dbos.workflow_status as workflow
    cross join lateral dbos._input_of(p_id, workflow.inputs) as kept (input)
    where workflow.workflow_uuid = p_id;

    -- A debounced input is meant to be replaced.
    if v_existing.differs and p_row.is_debounced is not true then
        raise warning 'workflow % exists already (%) with different input, which stands. Nothing '
            'new was started', quote_literal(p_id), v_existing.status
            using errcode = '01DB1';
    else
        raise notice 'workflow % exists already (%), so nothing new was started',
            quote_literal(p_id), coalesce(v_existing.status, 'just deleted')
            using errcode = '01DB1';
    end if;
end;
$$;

create or replace function dbos._report_sent(
    p_message_id text, p_destination_id text, p_topic text, p_message text, p_serialization text
)
returns void
language plpgsql as $$
begin
    if exists (
        select from dbos.notifications as sent
        where sent.message_uuid = p_message_id and not dbos._is_spent(sent) and (
            coalesce(sent.topic, '__null__topic__') <> p_topic
            or dbos._payloads_differ(
                sent.message, sent.serialization, p_message, p_serialization, false
            ) and sent.given_digest is distinct from dbos._payload_digest(p_message)
        )
    ) then
        raise warning 'workflow % was already sent a different message with this key, so this one '
            'is dropped', quote_literal(p_destination_id)
            using errcode = '01DB1';
    else
        raise notice 'workflow % was already sent a message with this key, so this one is dropped',
            quote_literal(p_destination_id)
            using errcode = '01DB1';
    end if;
end;
$$;

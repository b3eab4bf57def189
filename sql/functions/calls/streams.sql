-- Offsets are gapless because only the owner writes, under its workflow's lock.

create or replace function dbos._close_marker()
returns text
language sql immutable as $$
    select '"__DBOS_STREAM_CLOSED__"';
$$;

-- The attempt under which a step's write is shown. An attempt that a crash cut short is not
-- counted as a failure, so its repeat is told from it here.
create or replace function dbos._stream_attempt(p_item jsonb)
returns integer
language plpgsql as $$
declare
    v_id constant text := p_item ->> 'workflow_id';
    v_step_id constant integer := (p_item ->> 'step_id')::integer;
    v_writer constant text := p_item ->> 'writer';
begin
    return coalesce(
        (
            select entry.attempt from dbos.streams as entry
            where entry.workflow_uuid = v_id and entry.function_id = v_step_id
                and entry.writer = v_writer
            order by entry.write_number
            limit 1
        ),
        greatest((p_item ->> 'attempt')::integer, (
            select max(entry.attempt) + 1 from dbos.streams as entry
            where entry.workflow_uuid = v_id and entry.function_id = v_step_id
                and entry.writer is not null
        ))
    );
end;
$$;

-- Appends a value unless the stream is closed, and says whether it did.
create or replace function dbos._append_to_stream(p_item jsonb, p_value text, p_attempt integer)
returns boolean
language plpgsql as $$
declare
    v_id constant text := p_item ->> 'workflow_id';
    v_key constant text := dbos._required_name('key', p_item ->> 'key');
    v_last record;
begin
    select entry."offset", entry.value = dbos._close_marker() as is_end into v_last
    from dbos.streams as entry
    where entry.workflow_uuid = v_id and entry.key = v_key
    order by entry."offset" desc
    limit 1;
    if v_last.is_end then
        return false;
    end if;

    insert into dbos.streams (
        workflow_uuid, key, "offset", value, serialization, function_id,
        attempt, writer, write_number
    )
    values (
        v_id, v_key, coalesce(v_last."offset" + 1, 0), p_value,
        coalesce(p_item ->> 'serialization', 'portable_json'), (p_item ->> 'step_id')::integer,
        p_attempt, p_item ->> 'writer', (p_item ->> 'write_number')::integer
    );
    perform dbos._notify_readers('dbos_streams_channel', v_id, v_key);
    return true;
end;
$$;

create or replace function dbos._write_stream(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_value constant text := dbos._required('value', p_item ->> 'value');
    v_attempt integer;
begin
    if v_value = dbos._close_marker() then
        perform dbos._refuse('value is reserved: it marks the end of a stream');
    end if;

    if p_item ->> 'writer' is not null then
        perform from dbos.streams as entry
        where entry.workflow_uuid = p_item ->> 'workflow_id'
            and entry.function_id = (p_item ->> 'step_id')::integer
            and entry.writer = p_item ->> 'writer'
            and entry.write_number = (p_item ->> 'write_number')::integer;
        if found then
            return null;
        end if;
        v_attempt := dbos._stream_attempt(p_item);
    end if;

    if not dbos._append_to_stream(p_item, v_value, v_attempt) then
        perform dbos._refuse(format('key %L is a stream that was closed', p_item ->> 'key'));
    end if;
    return dbos._record_unless_in_step(p_item);
end;
$$;

create or replace function dbos._close_stream(p_item jsonb)
returns json
language plpgsql as $$
begin
    perform dbos._append_to_stream(p_item, dbos._close_marker(), null);
    return dbos._record_step(p_item);
end;
$$;

-- A row with a null value says that no more will come: the stream is closed, or its workflow has
-- ended. Stable, so that the status and the values are of one snapshot. Raises: 22023, DB002.
create or replace function dbos.stream_values(
    workflow_id text, key text, start integer default 0, max_values integer default null
)
returns table ("offset" integer, attempt integer, value text, serialization text)
language plpgsql stable as $$
#variable_conflict use_variable
declare
    v_status text;
    v_last record;
begin
    if not dbos._reads_tables() then
        return query select * from dbos._granted_stream_values(workflow_id, key, start, max_values);
        return;
    end if;

    perform dbos._required_name('key', key);
    if dbos._required('start', start) < 0 then
        perform dbos._refuse('start must not be negative');
    end if;

    select workflow.status into v_status
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = workflow_id;
    if not found then
        perform dbos._not_found(workflow_id);
    end if;

    return query
    select entry."offset", coalesce(entry.attempt, 1), entry.value, entry.serialization
    from dbos.streams as entry
    where entry.workflow_uuid = workflow_id and entry.key = key and entry."offset" >= start
        and entry.value <> dbos._close_marker()
    order by entry."offset"
    limit max_values;
    if found then
        return;
    end if;

    select entry.value = dbos._close_marker() as is_end into v_last
    from dbos.streams as entry
    where entry.workflow_uuid = workflow_id and entry.key = key
    order by entry."offset" desc
    limit 1;
    if v_last.is_end or not dbos._is_active(v_status) then
        return query select start, 1, null::text, null::text;
    end if;
end;
$$;
comment on function dbos.stream_values is
'Stream values as stored text, or one row with a null value at the end. For SDKs.';

create or replace function dbos.read_stream(workflow_id text, key text, start integer default 0)
returns table ("offset" integer, attempt integer, value json)
language plpgsql stable as $$
begin
    if not dbos._reads_tables() then
        return query select * from dbos._granted_read_stream(workflow_id, key, start);
        return;
    end if;

    return query
    select entry."offset", entry.attempt, dbos._to_json(entry.value)
    from dbos.stream_values(workflow_id, key, start) as entry
    where entry.value is not null;
end;
$$;
comment on function dbos.read_stream is
'The values that a workflow has written to a stream so far, from offset `start`.';

create or replace function dbos._await_stream_value(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_id constant text := p_item ->> 'subject_id';
    v_offset constant integer := (p_item ->> 'offset')::integer;
    v_entry record;
begin
    select entry.* into v_entry
    from dbos.stream_values(v_id, p_item ->> 'key', v_offset, 1) as entry
    -- The stream of a parked writer has not ended for good.
    where entry.value is not null
        or dbos._has_happened('outcome', v_id, null, null)
        or dbos._has_happened('stream', v_id, p_item ->> 'key', v_offset);

    if not found then
        return dbos._waiting_until(dbos._never());
    end if;
    return dbos._record_step(
        p_item, coalesce(v_entry.value, dbos._close_marker()), null, v_entry.serialization,
        p_attempts => nullif(v_entry.attempt, 1)
    );
end;
$$;

-- A failure in one line: its step, and its error's class and message, whichever SDK stored it.

-- The official Python SDK stores a pickle. This reads the class and a first argument that is text
-- from their usual places, and runs nothing. Null where the pickle is laid out otherwise.
create or replace function dbos._pickled_error(p_base64 text, out class text, out message text)
language plpgsql stable as $$
declare
    v_short_text constant integer := 140;
    v_long_text constant integer := 88;
    v_pickle bytea;
    -- Past the protocol and the frame's length.
    v_at integer := 11;
    v_length integer;
begin
    v_pickle := decode(p_base64, 'base64');
    -- Past the module's name.
    v_at := v_at + get_byte(v_pickle, v_at + 1) + 3;
    if get_byte(v_pickle, 11) <> v_short_text or get_byte(v_pickle, v_at) <> v_short_text then
        return;
    end if;
    v_length := get_byte(v_pickle, v_at + 1);
    class := convert_from(substr(v_pickle, v_at + 3, v_length), 'UTF8');

    v_at := v_at + v_length + 5;
    if get_byte(v_pickle, v_at) = v_short_text then
        message := convert_from(substr(v_pickle, v_at + 3, get_byte(v_pickle, v_at + 1)), 'UTF8');
    elsif get_byte(v_pickle, v_at) = v_long_text then
        v_length := get_byte(v_pickle, v_at + 1) + 256 * get_byte(v_pickle, v_at + 2);
        message := convert_from(substr(v_pickle, v_at + 6, v_length), 'UTF8');
    end if;
exception when data_exception then
    return;
end;
$$;

create or replace function dbos._error_parts(p_error text, out class text, out message text)
language plpgsql stable as $$
declare
    v_start constant text := substr(p_error, 1, 16000);
    v_error jsonb;
begin
    if v_start ~ '^gA[SW]V' then
        select pickled.* into class, message from dbos._pickled_error(v_start) as pickled;
    elsif octet_length(p_error) > 500000 and starts_with(v_start, '{') then
        -- Too long to parse for each row of a page.
        class := substring(v_start from '"name": ?"([^"]*)"');
        message := substring(v_start from E'"message": ?"([^"\\\\]*)');
    else
        v_error := dbos._to_jsonb(substr(p_error, 1, 500000));
        -- The official TypeScript SDK may wrap it.
        v_error := case when v_error ? 'message' then v_error else
            coalesce(v_error -> 'json', v_error)
        end;
        class := v_error ->> 'name';
        message :=
            coalesce(v_error ->> 'message', case when class is null then v_error #>> '{}' end);
    end if;
end;
$$;

create or replace function dbos._first_line(p_text text)
returns text
language sql immutable as $$
    select nullif(btrim(split_part(ltrim(left(p_text, 1000), E' \r\n'), E'\n', 1), E' \r'), '');
$$;

-- All null unless the workflow has failed or is parked.
create or replace function dbos._failure_line(
    p_id text, out name text, out status text, out step text, out class text, out message text
)
language plpgsql stable
set plan_cache_mode = force_generic_plan set enable_seqscan = off as $$
declare
    v_error text;
    v_parts record;
    v_failure record;
begin
    select workflow.name, workflow.status, workflow.end_reason, coalesce(
        (
            select stored.error from dbos.workflow_output as stored
            where stored.workflow_uuid = p_id
        ),
        workflow.error
    )
    into name, status, message, v_error
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id
        -- In a form that no index has, so that the primary key is used.
        and workflow.status || '' in ('ERROR', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED');

    if status = 'ERROR' then
        v_parts := dbos._error_parts(v_error);
        class := left(dbos._first_line(v_parts.class), 200);
        message := v_parts.message;

        v_failure := dbos._failure_of(p_id);
        select failed.function_name into step
        from dbos.operation_outputs as failed
        where failed.workflow_uuid = p_id and failed.function_id = v_failure.step_id
            and v_failure.step_id < v_failure.aftermath and dbos._has_failed(failed);
    end if;
    message := dbos._first_line(message);
end;
$$;

create or replace function dbos._say_failure(p_class text, p_message text)
returns text
language sql stable as $$
    select coalesce(
        nullif(concat_ws(': ', p_class, left(p_message, 300)), ''), 'no readable error was stored'
    );
$$;

create or replace function dbos.list_workflow_errors(workflow_ids text[])
returns table (workflow_id text, failed_step text, error text, cause text)
language sql stable as $$
    select
        given.id, line.step, dbos._say_failure(line.class, line.message),
        dbos._cause_key(line.name, line.status, line.step, line.class, line.message)
    from unnest(workflow_ids) as given (id)
    cross join lateral dbos._failure_line(given.id) as line
    where line.status is not null;
$$;
comment on function dbos.list_workflow_errors is
'For those of these workflows that failed or are parked: the step, the error in a line, the cause.';

-- Payloads are stored as text, since jsonb reorders keys and rejects \u0000.

create or replace function dbos._is_deeper_than(p_json text, p_levels integer)
returns boolean
language plpgsql immutable as $$
begin
    -- Unicode escapes are defused for jsonb.
    return jsonb_path_exists(
        replace(p_json, E'\\u', E'\\n')::jsonb,
        format('strict $.**{%s} ? (@.type() == "array" || @.type() == "object")', p_levels)
        ::jsonpath
    );
exception
    -- JSON's numbers have no limit, and jsonb's do.
    when numeric_value_out_of_range then
        return dbos._is_deeper_than(
            regexp_replace(p_json, '[0-9]{3,}', '1', 'g'), p_levels
        );
    when statement_too_complex then
        return true;
end;
$$;

-- Checks JSON from a SQL caller against the limits, and drops the spacing between its tokens.
-- The depth of p_wrappers outer levels does not count.
create or replace function dbos._checked_payload(
    p_argument text, p_json text, p_wrappers integer default 0
)
returns text
language plpgsql as $$
declare
    v_levels constant integer := 128 + p_wrappers;
begin
    if octet_length(p_json) > 64 * 1024 * 1024 then
        perform dbos._refuse(format(
            '%s is %s bytes long; the limit is 64 MiB', p_argument, octet_length(p_json)
        ));
    end if;

    -- Counting brackets spares most payloads the parse.
    if octet_length(p_json) - octet_length(replace(replace(p_json, '[', ''), '{', '')) > v_levels
    then
        if dbos._is_deeper_than(p_json, v_levels) then
            perform dbos._refuse(p_argument || ' is nested too deeply; the limit is 128 levels');
        end if;
    end if;

    -- Spacing means nothing to readers, so a large payload is not worth the regular expression.
    if octet_length(p_json) > 65536 or p_json !~ E'\\s' then
        return p_json;
    end if;
    return regexp_replace(p_json, E'("(?:[^"\\\\]|\\\\.)*")|\\s+', E'\\1', 'g');
end;
$$;

-- The stored input for an array of positional arguments and an object of named ones.
create or replace function dbos._input(p_argument text, p_positional json, p_named json)
returns text
language sql as $$
    select dbos._checked_payload(
        p_argument,
        '{"positionalArgs":' || coalesce(p_positional::text, '[]')
        || ',"namedArgs":' || coalesce(p_named::text, '{}') || '}',
        2
    );
$$;

create or replace function dbos._input_from_args(p_args json)
returns text
language plpgsql as $$
begin
    if json_typeof(p_args) = 'object' then
        return dbos._input('args', null, p_args);
    elsif json_typeof(p_args) <> 'array' then
        perform dbos._refuse(
            'args must be a JSON array or object, not a ' || json_typeof(p_args),
            'Wrap a single argument in an array.'
        );
    end if;
    return dbos._input('args', p_args, null);
end;
$$;

-- A stored payload as it was written. Text that is not JSON, such as a pickle, becomes a string.
create or replace function dbos._to_json(p_payload text)
returns json
language plpgsql immutable strict as $$
begin
    return p_payload::json;
exception when data_exception or program_limit_exceeded then
    return to_json(p_payload);
end;
$$;

-- A stored payload that can be queried. What jsonb cannot hold becomes a string.
create or replace function dbos._to_jsonb(p_payload text)
returns jsonb
language plpgsql immutable strict as $$
begin
    -- Escaped backslashes are respelled first, so that only a real \u0000 is replaced.
    return replace(replace(p_payload, E'\\\\', E'\\u005c'), E'\\u0000', E'\\ufffd')::jsonb;
-- The last is a SQL_ASCII database's answer to an escape that is not ASCII.
exception when data_exception or program_limit_exceeded or feature_not_supported then
    return to_jsonb(p_payload);
end;
$$;

-- The envelope of an error that the engine itself reports. Python loads it as the class p_name.
create or replace function dbos._engine_error(p_name text, p_message text)
returns text
language sql stable as $$
    select format(
        '{"name":%s,"message":%s,"code":null,"data":null,"engine":true}',
        to_json(p_name), to_json(p_message)
    );
$$;

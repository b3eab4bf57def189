-- A stored error's headline and traceback. The traceback comes last in an envelope, so the start of
-- a large one does not have it.

-- Respells the escapes that JSON allows and text cannot hold: NUL, and half a surrogate pair.
create or replace function dbos._without_bad_escapes(p_json text)
returns text
language sql immutable as $$
    -- Escaped backslashes go first, so that what follows one is not taken for an escape. Whole
    -- pairs are set aside with a capital U, which is far quicker than looking behind each half.
    select replace(
        regexp_replace(
            regexp_replace(
                replace(p_json, E'\\\\', E'\\u005c'),
                E'\\\\u([dD][89abAB]..)\\\\u([dD][c-fC-F]..)', E'\\\\U\\1\\\\U\\2', 'g'
            ),
            E'\\\\u(?:0000|[dD][89a-fA-F]..)', E'\\\\ufffd', 'g'
        ),
        E'\\U', E'\\u'
    );
$$;

-- Both are null for what is not an envelope, such as a pickle. A long traceback keeps both ends.
-- A page that has already read p_bytes_before of errors may get only the headline.
create or replace function dbos._error_parts(
    p_error text, p_chars integer, p_bytes_before bigint, out headline text, out traceback text
)
language plpgsql immutable as $$
declare
    v_text text := p_error;
    v_parts record;
begin
    if p_bytes_before > 2000000 and octet_length(p_error) > 8000 then
        v_text := substring(
            substr(p_error, 1, 600)
            from E'^\\{"name": ?"[^"\\\\]*", ?"message": ?"(?:[^"\\\\]|\\\\[^u]|\\\\u....)*'
        ) || '"}';
    end if;
    if v_text is null then
        return;
    end if;

    begin
        select given.* into v_parts
        from json_to_record(v_text::json) as given (name text, message text, traceback text);
    exception when untranslatable_character or invalid_text_representation then
        select given.* into v_parts
        from json_to_record(dbos._without_bad_escapes(v_text)::json)
            as given (name text, message text, traceback text);
    end;

    headline := nullif(
        left(concat_ws(': ', nullif(v_parts.name, ''), nullif(v_parts.message, '')), p_chars), ''
    );
    traceback := case
        when length(v_parts.traceback) <= p_chars then nullif(v_parts.traceback, '')
        else left(v_parts.traceback, p_chars / 2) || E'\n[...]\n'
            || right(v_parts.traceback, p_chars / 2)
    end;
exception when data_exception or program_limit_exceeded then
    return;
end;
$$;

-- Raises: 22023.
create or replace function dbos.explain_error(workflow_id text, max_chars integer default 100000)
returns table (headline text, traceback text)
language plpgsql stable as $$
declare
    v_chars constant integer := dbos._checked_count('max_chars', coalesce(max_chars, 100000));
begin
    return query
    select parts.headline, parts.traceback
    from dbos.workflow_status as workflow
    left join dbos.workflow_output as ended on workflow.workflow_uuid = ended.workflow_uuid
    cross join lateral dbos._error_parts(coalesce(ended.error, workflow.error), v_chars, 0) as parts
    where workflow.workflow_uuid = workflow_id
        and coalesce(ended.error, workflow.error) is not null;
end;
$$;
comment on function dbos.explain_error is
'The headline and the traceback of a workflow''s error, however large. No row if it has none.';

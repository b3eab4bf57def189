-- The context variables that travel with a workflow.

-- Gives null for an empty one. Raises: 22023.
create or replace function dbos._checked_context(p_context jsonb)
returns jsonb
language plpgsql strict as $$
begin
    if jsonb_typeof(p_context) <> 'object' then
        perform dbos._refuse('context must be a JSON object, such as {"tenant": "acme"}');
    elsif octet_length(p_context::text) > 8192 then
        perform dbos._refuse(format(
            'context is %s bytes long; the limit is 8192', octet_length(p_context::text)
        ));
    end if;
    return nullif(p_context, '{}');
end;
$$;

-- The request's values, over those of the setting dbos.context. Raises: 22023.
create or replace function dbos._context_of(p_request jsonb)
returns jsonb
language plpgsql as $$
declare
    v_setting constant text := nullif(btrim(current_setting('dbos.context', true)), '');
    v_given constant jsonb := dbos._checked_context(p_request -> 'context');
begin
    if v_setting is null then
        return v_given;
    end if;
    -- Text that is no JSON is refused like any other that is no object.
    return dbos._context_over(dbos._checked_context(dbos._to_jsonb(v_setting)), v_given);
end;
$$;

create or replace function dbos._context_over(p_inherited jsonb, p_given jsonb)
returns jsonb
language sql as $$
    select coalesce(dbos._checked_context(p_inherited || p_given), p_given, p_inherited);
$$;

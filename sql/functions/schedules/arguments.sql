-- Whether a schedule's runs can take (scheduled_time, context), as far as the outermost level of
-- the workflow's JSON Schema shows. What it leaves open passes.

-- Workers convert between scalars, so one passes for another unless p_is_exact.
create or replace function dbos._may_fit(
    p_value jsonb, p_schema jsonb, p_definitions jsonb, p_is_exact boolean
)
returns boolean
language plpgsql immutable as $$
declare
    v_kind constant text := jsonb_typeof(p_value);
    v_schema constant jsonb :=
        coalesce(p_definitions -> substring(p_schema ->> '$ref' from '[^/]*$'), p_schema);
    v_options constant jsonb := coalesce(v_schema -> 'anyOf', v_schema -> 'oneOf');
begin
    if p_value = p_schema -> 'default' then
        return true;
    elsif jsonb_typeof(v_options) = 'array' then
        return exists (
            select from jsonb_array_elements(v_options) as one (schema)
            where dbos._may_fit(p_value, one.schema, p_definitions, p_is_exact)
        );
    elsif jsonb_typeof(v_schema -> 'type') is distinct from 'string' then
        return true;
    elsif v_schema ->> 'type' = v_kind then
        return v_kind <> 'object'
            or p_value ?& dbos._text_array(jsonb_path_query_array(v_schema, '$.required[*]'));
    end if;
    return not p_is_exact
        and array[v_kind, v_schema ->> 'type'] <@ array['string', 'number', 'integer', 'boolean'];
end;
$$;

-- Why the arguments do not fit, or null.
create or replace function dbos._tick_misfit(p_schema text, p_context text)
returns text
language plpgsql immutable as $$
declare
    v_schema constant jsonb := dbos._to_jsonb(p_schema);
    v_context constant jsonb := dbos._to_jsonb(p_context);
    v_parameters jsonb := v_schema -> 'prefixItems';
    v_least jsonb := v_schema -> 'minItems';
    v_most jsonb := v_schema -> 'maxItems';
begin
    -- The schema is of an array only if some parameter cannot be given by name.
    if jsonb_typeof(v_schema -> 'properties') = 'object' then
        -- As json, which keeps the parameters in order.
        select coalesce(jsonb_agg(v_schema -> 'properties' -> named.key order by named.place), '[]')
        into v_parameters
        from json_object_keys(replace(p_schema, E'\\u0000', E'\\ufffd')::json -> 'properties')
            with ordinality as named (key, place);
        v_least := jsonb_array_length(jsonb_path_query_array(v_schema, '$.required[*]'));
        v_most := jsonb_array_length(v_parameters);
    end if;

    return case
        when v_most < '2' then format('it takes %s, not 2', v_most)
        when v_least > '2' then format('it needs %s, not 2', v_least)
        when not dbos._may_fit('"a time"', v_parameters -> 0, v_schema -> '$defs', true)
            then 'its first parameter is not a time'
        when dbos._may_fit(v_context, v_parameters -> 1, v_schema -> '$defs', false) then null
        when v_context = 'null' then 'there is no context, and its second parameter needs one'
        else 'the context does not fit its second parameter'
    end;
end;
$$;

-- Only a warning unless p_is_strict, since a deploy may be about to change the workflow.
-- Raises: 22023.
create or replace function dbos._check_tick_arguments(
    p_schedule dbos.workflow_schedules, p_is_strict boolean
)
returns void
language plpgsql as $$
declare
    v_misfit text;
begin
    select min(dbos._tick_misfit(known.arguments_schema, p_schedule.context)) into v_misfit
    from dbos.workflow_types as known
    where known.name = p_schedule.workflow_name
        and known.class_name = coalesce(p_schedule.workflow_class_name, '')
        and known.config_name = coalesce(p_schedule.workflow_config_name, '')
        and coalesce(known.application_name = p_schedule.application_name, true);
    if v_misfit is null then
        return;
    end if;

    v_misfit := format(
        'the runs of schedule %L would fail, since workflow %L cannot take the arguments '
        '(scheduled_time, context): %s',
        p_schedule.schedule_name, p_schedule.workflow_name, v_misfit
    );
    if p_is_strict then
        perform dbos._refuse(v_misfit);
    end if;
    raise warning '%', v_misfit;
end;
$$;

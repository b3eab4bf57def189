-- Whether arguments fit the parameters in the catalogue. Their types are left to the worker.

create or replace function dbos._names_in(p_parameters jsonb, p_list text)
returns text[]
language sql immutable as $$
    select coalesce(dbos._text_array(p_parameters -> p_list), '{}');
$$;

-- Raises: 22023.
create or replace function dbos._checked_parameters(p_parameters jsonb)
returns jsonb
language plpgsql strict as $$
begin
    if jsonb_typeof(p_parameters) <> 'object' or exists (
        select from jsonb_each(p_parameters) as part
        where case
            when part.key in ('positional', 'named', 'required')
                then jsonb_typeof(part.value) <> 'array'
                    or jsonb_path_exists(part.value, 'strict $[*] ? (@.type() != "string")')
            when part.key in ('more_positional', 'more_named')
                then jsonb_typeof(part.value) <> 'boolean'
            else part.key <> 'fields' or dbos._checked_parameters(part.value) is null
        end
    ) then
        perform dbos._refuse(
            'parameters must be like {"positional": ["url"], "named": ["url"], "required": ["url"]}'
        );
    end if;
    return p_parameters;
end;
$$;

-- What is wrong with a call that has p_count positional arguments and these named ones, or null.
create or replace function dbos._call_misfit(p_parameters jsonb, p_count integer, p_names text[])
returns text
language plpgsql immutable as $$
declare
    v_positional constant text[] := dbos._names_in(p_parameters, 'positional');
    v_named constant text[] := dbos._names_in(p_parameters, 'named');
    v_name text;
begin
    if p_count > cardinality(v_positional) and not p_parameters @> '{"more_positional": true}' then
        return format(
            'it takes %s%s, not %s',
            dbos._counted(cardinality(v_positional), 'positional argument'),
            ' (' || nullif(array_to_string(v_positional, ', '), '') || ')', p_count
        );
    end if;

    foreach v_name in array p_names loop
        if v_name <> all(v_named) and not p_parameters @> '{"more_named": true}' then
            return format(
                'it takes no argument named %L%s', left(v_name, 100),
                ', only ' || nullif(array_to_string(v_named, ', '), '')
            );
        elsif v_name = any(v_named) and v_name = any(v_positional[:p_count]) then
            return format('%L is given both by position and by name', v_name);
        end if;
    end loop;

    foreach v_name in array dbos._names_in(p_parameters, 'required') loop
        if v_name <> all(v_positional[:p_count])
            and not (v_name = any(p_names) and v_name = any(v_named))
        then
            return format('%L is missing', v_name);
        end if;
    end loop;
    return null;
end;
$$;

create or replace function dbos._input_misfit(p_parameters jsonb, p_input text)
returns text
language plpgsql immutable as $$
declare
    v_input constant jsonb := dbos._to_jsonb(p_input);
    v_count integer := 0;
    v_names text[] := '{}';
begin
    -- A worker says what is wrong with one that is no call at all.
    if jsonb_typeof(v_input) <> 'object' then
        return null;
    end if;
    if jsonb_typeof(v_input -> 'positionalArgs') = 'array' then
        v_count := jsonb_array_length(v_input -> 'positionalArgs');
    end if;
    if v_input -> 'namedArgs' <> '{}' and jsonb_typeof(v_input -> 'namedArgs') = 'object' then
        v_names := array(select jsonb_object_keys(v_input -> 'namedArgs'));
    end if;

    -- The usual call gives every parameter, by position.
    if cardinality(v_names) = 0 and v_count = jsonb_array_length(p_parameters -> 'positional')
        and (p_parameters -> 'positional') @> (p_parameters -> 'required')
    then
        return null;
    end if;

    -- Named arguments alone may be the fields of a sole parameter.
    if p_parameters ? 'fields' and v_count = 0 and cardinality(v_names) > 0
        and v_names <> dbos._names_in(p_parameters, 'named')
    then
        p_parameters := p_parameters -> 'fields';
    end if;
    return dbos._call_misfit(p_parameters, v_count, v_names);
end;
$$;

create or replace function dbos._may_serve(p_type dbos.workflow_types, p_row dbos.workflow_status)
returns boolean
language sql immutable as $$
    select p_type.name = p_row.name
        and p_type.class_name = coalesce(p_row.class_name, '')
        and p_type.config_name = coalesce(p_row.config_name, '')
        and coalesce(p_type.application_name = p_row.application_name, true);
$$;

-- True if only one application could run the row, and would do so at this version.
create or replace function dbos._is_bound_for(p_row dbos.workflow_status, p_version text)
returns boolean
language plpgsql stable as $$
begin
    return coalesce((
        select count(*) = 1 and p_version
            = coalesce(p_row.application_version, dbos._latest_version(min(known.application_name)))
        from dbos.workflow_types as known
        where dbos._may_serve(known, p_row)
    ), false);
end;
$$;

-- Warns of inputs that would end their workflows in ERROR. A strict queue refuses those, and a
-- name that no worker has registered, of which dbos._route has warned.
-- The inputs are the request's own unless given. Raises: 22023.
create or replace function dbos._check_inputs(
    p_row dbos.workflow_status, p_request jsonb, p_inputs text[] default null
)
returns void
language plpgsql as $$
declare
    v_known record;
    v_is_known boolean;
    v_input text;
    v_misfit text;
begin
    -- Its caller has the function itself, which may be newer than the catalogue.
    if (p_request ->> 'fits')::boolean or (p_request ->> 'direct')::boolean then
        return;
    end if;

    select known.parameters, known.parameters_version into v_known
    from dbos.workflow_types as known
    where dbos._may_serve(known, p_row);
    v_is_known := found;

    if not v_is_known then
        v_misfit := 'no worker has registered it';
    elsif v_known.parameters is not null and p_row.serialization = 'portable_json' then
        foreach v_input in array coalesce(p_inputs, dbos._text_array(p_request -> 'inputs'), '{}')
        loop
            v_misfit := dbos._input_misfit(v_known.parameters, v_input);
            exit when v_misfit is not null;
        end loop;
    end if;
    if v_misfit is null or v_is_known and not dbos._is_bound_for(p_row, v_known.parameters_version)
    then
        return;
    end if;

    perform from dbos.queues as queue where queue.name = p_row.queue_name and queue.is_strict;
    if found then
        perform dbos._refuse(format(
            'queue %L is strict, and refuses workflow %s: %s', p_row.queue_name,
            dbos._workflow_title(p_row.name, p_row.class_name, p_row.config_name), v_misfit
        ));
    elsif v_is_known then
        raise warning 'the arguments do not fit workflow %: %',
            dbos._workflow_title(p_row.name, p_row.class_name, p_row.config_name), v_misfit
            using errcode = '01DB3';
    end if;
end;
$$;

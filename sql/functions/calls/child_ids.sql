-- The id of a child that was given none.

-- Hashed where it would pass the limit, so that a chain of children can go on for ever.
create or replace function dbos._child_id(p_parent_id text, p_suffix text)
returns text
language sql stable as $$
    select case
        when octet_length(p_parent_id || '-' || p_suffix) <= 1024
            then p_parent_id || '-' || p_suffix
        else encode(sha256(convert_to(p_parent_id || '-' || p_suffix, 'UTF8')), 'hex')
    end;
$$;

-- An input as earlier releases wrote it: times in UTC, and no mark on a model's unset fields.
create or replace function dbos._as_formerly_written(p_input text)
returns text
language sql stable as $$
    select replace(string_agg(
        -- The day is added, since a text that only looks like a time must not raise an error.
        coalesce(to_char(
            (found.part[1] || '01 ' || found.part[3])::timestamp
            + make_interval(days => found.part[2]::integer - 1) - found.part[5]::interval,
            'YYYY-MM-DD"T"HH24:MI:SS'
        ) || found.part[4] || 'Z', piece.content),
        '"' order by piece.place
    ), '"' || chr(9) || ':', '":')
    from unnest(string_to_array(p_input, '"')) with ordinality as piece (content, place)
    cross join lateral regexp_match(
        piece.content,
        '^([1-9][0-9]{3}-(?:0[1-9]|1[0-2])-)([0-9]{2})T((?:[01][0-9]|2[0-3])(?::[0-5][0-9]){2})'
        '([.][0-9]+)([+-][0-9]{2}:[0-5][0-9])$'
    ) as found (part);
$$;

create or replace function dbos._child_suffix(p_generation integer, p_step_id integer)
returns text
language sql immutable as $$
    select coalesce(p_generation::text || '.', '') || p_step_id::text;
$$;

create or replace function dbos._is_same_start(
    p_existing dbos.workflow_status, p_child dbos.workflow_status, p_input text
)
returns boolean
language sql stable as $$
    select p_child.is_debounced is not true
        and dbos._workflow_key(p_existing.name, p_existing.class_name, p_existing.config_name)
            = dbos._workflow_key(p_child.name, p_child.class_name, p_child.config_name)
        and exists (
            select from dbos.workflow_input as stored
            where stored.workflow_uuid = p_existing.workflow_uuid and (
                stored.inputs = p_input
                or stored.given_digest = dbos._payload_digest(p_input)
                or stored.inputs = dbos._as_formerly_written(p_input)
            )
        );
$$;

create or replace function dbos._has_started_child(p_id text, p_child_id text)
returns boolean
language sql stable as $$
    select exists (
        select from dbos.operation_outputs as step
        where step.workflow_uuid = p_id and step.child_workflow_id = p_child_id
            and step.kind = 'child'
    );
$$;

-- Whether a start may have an id: it is free, or that of the child which this start made before a
-- rewind or a retry, or under a deleted parent with the same id.
create or replace function dbos._may_take_child_id(
    p_id text, p_parent dbos.workflow_status, p_child dbos.workflow_status, p_input text
)
returns boolean
language plpgsql stable as $$
declare
    v_existing dbos.workflow_status;
    v_is_doubtful boolean;
begin
    select workflow.* into v_existing
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id;
    if not found then
        return true;
    end if;

    -- A row from before dbos_pg was installed has no arrival.
    v_is_doubtful := coalesce(v_existing.arrival, 0) < p_parent.arrival
        or p_id = any(p_parent.aftermath_child_ids);
    -- A debounced workflow has no parent.
    if v_existing.is_debounced then
        return p_child.is_debounced is true and v_is_doubtful is not true
            and v_existing.name is not distinct from p_child.name;
    end if;
    return v_existing.parent_workflow_id is not distinct from p_parent.workflow_uuid
        and (v_is_doubtful is not true or dbos._is_same_start(v_existing, p_child, p_input))
        and not dbos._has_started_child(p_parent.workflow_uuid, p_id);
end;
$$;

-- The children that a rewind or a retry forgot and that no start has taken since, oldest first, of
-- those that are the same start as one of p_inputs. Each comes with the first place of its input.
create or replace function dbos._spare_children(
    p_parent dbos.workflow_status, p_child dbos.workflow_status, p_inputs text[],
    out ids text[], out places integer[]
)
language plpgsql stable as $$
declare
    v_digests constant bytea[] := array(select dbos._payload_digest(unnest(p_inputs)));
    v_former constant text[] := array(select dbos._as_formerly_written(unnest(p_inputs)));
begin
    select
        array_agg(workflow.workflow_uuid order by workflow.arrival, workflow.workflow_uuid),
        array_agg(asked.place order by workflow.arrival, workflow.workflow_uuid)
    into ids, places
    from dbos.workflow_status as workflow
    cross join lateral (
        select coalesce(
            array_position(p_inputs, stored.inputs),
            array_position(v_digests, stored.given_digest),
            array_position(v_former, stored.inputs)
        )
        from dbos.workflow_input as stored
        where stored.workflow_uuid = workflow.workflow_uuid
        -- Keeps the planner from searching twice.
        offset 0
    ) as asked (place)
    where workflow.workflow_uuid = any(p_parent.aftermath_child_ids)
        and workflow.parent_workflow_id || '' = p_parent.workflow_uuid
        and case
            when asked.place is null then false
            when dbos._is_same_start(workflow, p_child, p_inputs[asked.place])
                then not dbos._has_started_child(p_parent.workflow_uuid, workflow.workflow_uuid)
        end;
end;
$$;

-- One id for each input, from step p_step_id on. Most often each is the parent's and the step's.
create or replace function dbos._choose_child_ids(
    p_parent dbos.workflow_status, p_child dbos.workflow_status, p_step_id integer, p_inputs jsonb
)
returns text[]
language plpgsql stable as $$
declare
    v_ids text[] := '{}';
    v_id text;
    v_input text;
    v_inputs constant text[] := dbos._text_array(p_inputs);
    v_has_forgotten constant boolean := p_parent.aftermath_child_ids is not null;
    v_spare_ids text[];
    v_places integer[];
    v_number integer;
begin
    foreach v_input in array v_inputs loop
        v_id := dbos._child_id(
            p_parent.workflow_uuid,
            dbos._child_suffix(p_parent.generation, p_step_id + cardinality(v_ids))
        );
        while not dbos._may_take_child_id(v_id, p_parent, p_child, v_input)
            or v_has_forgotten and v_id = any(v_ids)
        loop
            v_id := dbos._child_id(v_id, 'retried');
        end loop;

        -- The same start may have had another step id before.
        if v_has_forgotten and v_id <> all(p_parent.aftermath_child_ids) then
            if v_places is null then
                select spare.ids, coalesce(spare.places, '{}') into v_spare_ids, v_places
                from dbos._spare_children(p_parent, p_child, v_inputs) as spare;
            end if;
            foreach v_number in array array_positions(v_places, array_position(v_inputs, v_input))
            loop
                v_places[v_number] := null;
                continue when v_spare_ids[v_number] = any(v_ids);
                v_id := v_spare_ids[v_number];
                exit;
            end loop;
        end if;
        v_ids := array_append(v_ids, v_id);
    end loop;
    return v_ids;
end;
$$;

-- Creates a child for each input of the request, from step p_step_id on, and gives their ids.
-- Raises: 22023, DB001, 23505.
create or replace function dbos._create_children(
    p_parent dbos.workflow_status, p_child dbos.workflow_status, p_step_id integer, p_request jsonb
)
returns text[]
language plpgsql as $$
declare
    v_inputs constant text[] := dbos._text_array(p_request -> 'inputs');
    v_ids text[];
    v_all_exist boolean;
    v_holder_id text;
begin
    -- The caller has named the child, or has asked for what is refused there.
    if p_request ->> 'workflow_id' is not null
        or (p_request ->> 'many')::boolean and p_child.deduplication_id is not null
    then
        return dbos._create_workflows(p_child, p_request, null, v_inputs);
    end if;

    v_ids := dbos._choose_child_ids(p_parent, p_child, p_step_id, p_request -> 'inputs');
    while cardinality(dbos._insert_workflows(p_child, v_ids, v_inputs)) < cardinality(v_ids) loop
        -- Another's workflow may have taken an id since it was chosen. One snapshot for the choice
        -- and the look, so that the rows which are found are the parent's own.
        select
            array_agg(chosen.id order by chosen.position),
            bool_and((
                select true from dbos.workflow_status as workflow
                where workflow.workflow_uuid = chosen.id
            ) is not null)
        into v_ids, v_all_exist
        from unnest(dbos._choose_child_ids(p_parent, p_child, p_step_id, p_request -> 'inputs'))
            with ordinality as chosen (id, position);

        if v_all_exist then
            return dbos._create_workflows(p_child, p_request, v_ids, v_inputs);
        elsif p_child.deduplication_id is not null then
            v_holder_id := dbos._deduplicate(p_child, v_inputs[1], dbos._joins_holder(p_request));
            if v_holder_id is not null then
                return array[v_holder_id];
            end if;
        end if;
    end loop;
    return v_ids;
end;
$$;

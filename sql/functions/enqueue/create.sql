-- The one way that a workflow's row comes to be.

create or replace function dbos._internal_queue()
returns text
language sql immutable as $$
    select '_dbos_internal_queue';
$$;

-- One string for a workflow's three names. Most workflows have only the first.
-- Two indexes repeat the expression, by way of dbos._strand and dbos._lane.
create or replace function dbos._workflow_key(p_name text, p_class_name text, p_config_name text)
returns text
language sql immutable as $$
    select p_name || E'\x1f' || coalesce(p_class_name, '')
        || E'\x1f' || coalesce(p_config_name, '');
$$;

create or replace function dbos._workflow_title(p_name text, p_class_name text, p_config_name text)
returns text
language sql immutable as $$
    select quote_literal(p_name)
        || coalesce(' of class ' || quote_literal(nullif(p_class_name, '')), '')
        || coalesce(' with config ' || quote_literal(nullif(p_config_name, '')), '');
$$;

-- Inserts a copy of p_row for each id that is free, with its input, and gives those ids.
-- Waits for: an open transaction that inserted the same id or deduplication id.
create or replace function dbos._insert_workflows(
    p_row dbos.workflow_status, p_ids text[], p_inputs text[]
)
returns text[]
language plpgsql as $$
declare
    -- A call that an upgrade held up drafted its row without the new columns. A copy has them.
    p_row constant dbos.workflow_status := (array[_insert_workflows.p_row])[1];
    v_created text[];
begin
    with created as (
        insert into dbos.workflow_status as workflow (
            workflow_uuid, status, name, class_name, config_name, application_name,
            application_version, executor_id, owner_xid, creator_xid, recovery_attempts,
            queue_name, home_queue_name, queue_partition_key, deduplication_id, priority,
            workflow_timeout_ms, workflow_deadline_epoch_ms, delay_until_epoch_ms, wake_at,
            authenticated_user, assumed_role, authenticated_roles, attributes, serialization,
            is_debounced, debounce_deadline_epoch_ms, forked_from, schedule_name,
            parent_workflow_id, is_awaited, traceparent, created_at, updated_at,
            log_format, began_at, seed, context, producer
        )
        select
            wanted.id, p_row.status, p_row.name, p_row.class_name, p_row.config_name,
            p_row.application_name, p_row.application_version, p_row.executor_id, p_row.owner_xid,
            p_row.owner_xid, p_row.recovery_attempts,
            p_row.queue_name, p_row.queue_name, p_row.queue_partition_key, p_row.deduplication_id,
            p_row.priority,
            p_row.workflow_timeout_ms, p_row.workflow_deadline_epoch_ms,
            p_row.delay_until_epoch_ms, p_row.wake_at,
            p_row.authenticated_user, p_row.assumed_role, p_row.authenticated_roles,
            p_row.attributes, p_row.serialization,
            coalesce(p_row.is_debounced, false), p_row.debounce_deadline_epoch_ms,
            p_row.forked_from, p_row.schedule_name,
            p_row.parent_workflow_id, p_row.is_awaited, p_row.traceparent,
            p_row.created_at, p_row.created_at,
            p_row.log_format, p_row.began_at, coalesce(p_row.seed, gen_random_uuid()),
            p_row.context, p_row.producer
        from unnest(p_ids) as wanted (id)
        on conflict do nothing
        returning workflow.workflow_uuid
    )
    select array(select created.workflow_uuid from created) into v_created;

    if cardinality(v_created) < cardinality(p_ids) then
        select array_agg(wanted.id), array_agg(wanted.input) into p_ids, p_inputs
        from unnest(p_ids, p_inputs) as wanted (id, input)
        where wanted.id in (select unnest(v_created));
    end if;

    -- The payload tables have no foreign key, so an earlier holder of an id may have left rows.
    with old_steps as (
        delete from dbos.operation_outputs as step where step.workflow_uuid = any(v_created)
    ),
    old_outcomes as (
        delete from dbos.workflow_output as outcome where outcome.workflow_uuid = any(v_created)
    )
    insert into dbos.workflow_input (workflow_uuid, inputs, retention_timestamp)
    select unnest(p_ids), unnest(p_inputs), p_row.created_at
    on conflict (workflow_uuid) do update
    set inputs = excluded.inputs, retention_timestamp = excluded.retention_timestamp;

    return v_created;
end;
$$;

-- Creates one workflow, or finds the one that stands in its place, and gives its id.
-- Raises: DB001 if the id belongs to another function; 23505 if the deduplication id is held.
create or replace function dbos._create_workflow(
    p_row dbos.workflow_status, p_id text, p_input text, p_joins_holder boolean
)
returns text
language plpgsql as $$
declare
    v_existing record;
    v_holder_id text;
begin
    -- Repeats only if what stood in the way ended or was deleted between two statements.
    while cardinality(dbos._insert_workflows(p_row, array[p_id], array[p_input])) = 0 loop
        select
            dbos._workflow_key(workflow.name, workflow.class_name, workflow.config_name) as key,
            dbos._workflow_title(workflow.name, workflow.class_name, workflow.config_name) as title
        into v_existing
        from dbos.workflow_status as workflow
        where workflow.workflow_uuid = p_id;

        if found then
            if v_existing.key = dbos._workflow_key(p_row.name, p_row.class_name, p_row.config_name)
            then
                perform dbos._report_existing(p_id, p_row, p_input);
                exit;
            end if;
            raise exception 'workflow_id % already belongs to workflow %, not %',
                quote_literal(p_id), v_existing.title,
                dbos._workflow_title(p_row.name, p_row.class_name, p_row.config_name)
                using errcode = 'DB001';
        end if;

        v_holder_id := dbos._deduplicate(p_row, p_input, p_joins_holder);
        if v_holder_id is not null then
            return v_holder_id;
        end if;
    end loop;
    return p_id;
end;
$$;

-- Creates a workflow for each input, and gives their ids in order. p_default_ids are for those
-- that the request does not name. Safe to repeat with the same ids.
-- Raises: 22023, DB001, 23505.
create or replace function dbos._create_workflows(
    p_row dbos.workflow_status, p_request jsonb, p_default_ids text[], p_inputs text[]
)
returns text[]
language plpgsql as $$
declare
    v_id constant text := dbos._checked_id('workflow_id', p_request ->> 'workflow_id');
begin
    if not coalesce((p_request ->> 'many')::boolean, false) then
        return array[dbos._create_workflow(
            p_row, coalesce(v_id, p_default_ids[1], dbos._required('ids', v_id)), p_inputs[1],
            dbos._joins_holder(p_request)
        )];
    end if;

    if v_id is not null or p_row.deduplication_id is not null then
        perform dbos._refuse(format(
            '%s names one workflow, so it cannot be given for many',
            case when v_id is null then 'deduplication_id' else 'workflow_id' end
        ));
    elsif cardinality(p_default_ids) is distinct from cardinality(p_inputs) then
        perform dbos._refuse('ids must have one id for each of the inputs');
    end if;

    if cardinality(dbos._insert_workflows(p_row, p_default_ids, p_inputs)) < cardinality(p_inputs)
    then
        perform dbos._create_workflow(p_row, wanted.id, wanted.input, false)
        from unnest(p_default_ids, p_inputs) as wanted (id, input);
    end if;
    return p_default_ids;
end;
$$;

create or replace function dbos._text_array(p_items jsonb)
returns text[]
language plpgsql immutable strict as $$
begin
    if jsonb_array_length(p_items) = 1 then
        return array[p_items ->> 0];
    end if;
    return array(select jsonb_array_elements_text(p_items));
end;
$$;

-- A version 7 UUID. Ids in time order keep the index pages that a queue is working on together.
create or replace function dbos._new_id()
returns text
language plpgsql as $$
declare
    v_microseconds constant bigint := (date_part('epoch', clock_timestamp()) * 1e6)::bigint;
begin
    return overlay(lpad(to_hex(v_microseconds / 1000), 12, '0') placing '-' from 9 for 0)
        || '-7' || lpad(to_hex(v_microseconds % 1000 * 4), 3, '0')
        || substr(gen_random_uuid()::text, 19);
end;
$$;

-- The filter that listing, counting and grouping share.

-- The stored words for a list such as 'error, parked'. Raises: 22023.
create or replace function dbos._checked_statuses(p_statuses text)
returns text[]
language sql strict as $$
    select array(
        select upper(dbos._checked_choice(
            'status',
            case lower(given.word)
                when 'parked' then 'max_recovery_attempts_exceeded'
                when 'canceled' then 'cancelled'
                when 'failed' then 'error'
                when 'running' then 'pending'
                else given.word
            end,
            '{pending,enqueued,delayed,success,error,cancelled,max_recovery_attempts_exceeded}'
        ))
        from regexp_split_to_table(btrim(p_statuses), E'\\s*,\\s*') as given (word)
    );
$$;

-- Raises: 22023.
create or replace function dbos._checked_any_of(p_any_of jsonb)
returns jsonb
language plpgsql strict as $$
declare
    v_filters constant text[] := array[
        'name', 'queue_name', 'parent_id', 'version', 'attributes', 'application', 'schedule_name',
        'id_prefix', 'partition_key', 'error', 'failed_step', 'forked_from', 'cause'
    ];
    v_given record;
begin
    if jsonb_typeof(p_any_of) <> 'object' then
        perform dbos._refuse('any_of must be a JSON object, such as {"name": ["pay", "refund"]}');
    end if;
    for v_given in select given.* from jsonb_each(p_any_of) as given loop
        if v_given.key <> all(v_filters) then
            perform dbos._refuse(format(
                'any_of has the key %L, but takes only %s', v_given.key,
                array_to_string(v_filters, ', ')
            ));
        elsif jsonb_typeof(v_given.value) <> 'array' or v_given.value @> '[null]' then
            perform dbos._refuse(format('%s in any_of must be an array with no null', v_given.key));
        end if;
    end loop;
    return p_any_of;
end;
$$;

-- The values that a filter accepts: its own argument, and those in any_of. Null accepts all.
create or replace function dbos._accepted(p_any_of jsonb, p_filter text, p_value text)
returns text[]
language sql immutable as $$
    select case when p_value is not null or p_any_of ? p_filter then
        array_remove(array(select jsonb_array_elements_text(p_any_of -> p_filter)) || p_value, null)
    end;
$$;

-- True if a failed workflow's error, as "name: message", has any of these texts in any case.
create or replace function dbos._has_error(p_id text, p_texts text[])
returns boolean
language plpgsql stable cost 1000
set plan_cache_mode = force_generic_plan set enable_seqscan = off as $$
declare
    v_error constant text := (
        select lower(dbos._say_error(ended.error)) from dbos.workflow_outcomes(array[p_id]) as ended
    );
begin
    return exists (
        select from unnest(p_texts) as given (part) where strpos(v_error, lower(given.part)) > 0
    );
end;
$$;

-- True if a step with one of these names or ids is among those whose errors ended a workflow.
create or replace function dbos._has_failed_at(p_id text, p_steps text[])
returns boolean
language plpgsql stable cost 1000
set plan_cache_mode = force_generic_plan set enable_seqscan = off as $$
begin
    return exists (
        select from dbos._forgotten_by_retry(p_id) as step
        where step.reason = 'failed' and array[step.name, step.step_id::text] && p_steps
    );
end;
$$;

-- Checks the filters, and gives them as one object with no key for those left out. Raises: 22023.
create or replace function dbos._workflow_filter(
    p_status text default null,
    p_name text default null,
    p_queue_name text default null,
    p_created_after timestamptz default null,
    p_created_before timestamptz default null,
    p_parent_id text default null,
    p_version text default null,
    p_attributes jsonb default null,
    p_application text default null,
    p_schedule_name text default null,
    p_id_prefix text default null,
    p_partition_key text default null,
    p_error text default null,
    p_failed_step text default null,
    p_forked boolean default null,
    p_forked_from text default null,
    p_any_of jsonb default null,
    p_state text default null,
    p_ended_after timestamptz default null,
    p_ended_before timestamptz default null,
    p_cause text default null
)
returns jsonb
language plpgsql stable as $$
declare
    v_statuses constant text[] := dbos._checked_statuses(p_status);
    v_any constant jsonb := dbos._checked_any_of(p_any_of);
    v_attributes constant text[] :=
        dbos._accepted(v_any, 'attributes', dbos._checked_attributes(p_attributes)::text);
    v_errors constant text[] := dbos._accepted(v_any, 'error', p_error);
    v_causes constant text[] := dbos._accepted(v_any, 'cause', p_cause);
begin
    perform dbos._checked_attributes(given.part::jsonb) from unnest(v_attributes) as given (part);
    -- An empty text would be found in every error.
    perform dbos._checked_text('error', given.part, 65536) from unnest(v_errors) as given (part);
    perform dbos._refuse(format('cause must be a key from list_failures, not %L', given.cause))
    from unnest(v_causes) as given (cause)
    where given.cause !~ '^[0-9a-f]{16}$';

    return jsonb_strip_nulls(jsonb_build_object(
        'statuses', v_statuses,
        'state', case when p_state is not null then
            dbos._checked_choice('state', p_state, '{running,suspended,waiting}')
        end,
        'names', dbos._accepted(v_any, 'name', p_name),
        'queues', dbos._accepted(v_any, 'queue_name', p_queue_name),
        'versions', dbos._accepted(v_any, 'version', p_version),
        'parents', dbos._accepted(v_any, 'parent_id', p_parent_id),
        'applications', dbos._accepted(v_any, 'application', p_application),
        'schedules', dbos._accepted(v_any, 'schedule_name', p_schedule_name),
        'prefixes', dbos._accepted(v_any, 'id_prefix', p_id_prefix),
        'partitions', dbos._accepted(v_any, 'partition_key', p_partition_key),
        'steps', dbos._accepted(v_any, 'failed_step', p_failed_step),
        'sources', dbos._accepted(v_any, 'forked_from', p_forked_from),
        'attributes', v_attributes,
        'errors', v_errors,
        'causes', v_causes,
        'forked', p_forked,
        'created_from', dbos._to_instant(p_created_after),
        'created_to', dbos._to_instant(p_created_before) - 1,
        'ended_from', dbos._to_instant(p_ended_after),
        'ended_to', dbos._to_instant(p_ended_before) - 1
    ));
end;
$$;

-- Immutable, so that the planner sees the values.
create or replace function dbos._filter_values(p_filter jsonb, p_key text)
returns text[]
language sql immutable as $$
    select dbos._accepted(p_filter, p_key, null);
$$;

-- A cast from text is done by the planner only inside an immutable function.
create or replace function dbos._filter_objects(p_filter jsonb, p_key text)
returns jsonb[]
language sql immutable as $$
    select dbos._filter_values(p_filter, p_key)::jsonb[];
$$;

-- The workflows that match, among p_ids if given. It is inlined, and in a custom plan only the
-- conditions that the filter has, and the columns that the caller reads, are left.
create or replace function dbos._matching_workflows(p_filter jsonb, p_ids text[])
returns table (id text, created_at bigint, ended_at bigint, cause text)
language sql stable as $$
    select
        workflow.workflow_uuid, workflow.created_at,
        coalesce(workflow.completed_at, workflow.updated_at), workflow.cause
    from (
        select
            own.*,
            coalesce(
                (
                    select stored.cause from dbos.failure_causes as stored
                    where stored.workflow_uuid = own.workflow_uuid
                        and stored.updated_at = own.updated_at
                ),
                dbos._cause_of(own.workflow_uuid)
            ) as cause
        from dbos.workflow_status as own
    ) as workflow
    where (p_ids is null or workflow.workflow_uuid = any(p_ids))
        and (
            not p_filter ? 'statuses'
            or workflow.status = any(dbos._filter_values(p_filter, 'statuses'))
        )
        and case p_filter ->> 'state'
            when 'running' then workflow.status = 'PENDING' and workflow.owner_xid is not null
            when 'suspended' then workflow.status = 'PENDING' and workflow.owner_xid is null
            when 'waiting' then workflow.status = 'PENDING' and workflow.owner_xid is null
                or workflow.status = 'DELAYED'
            else true
        end
        and (
            not p_filter ? 'created_from'
            or workflow.created_at >= (p_filter ->> 'created_from')::bigint
        )
        and (
            not p_filter ? 'created_to'
            or workflow.created_at <= (p_filter ->> 'created_to')::bigint
        )
        and (
            not p_filter ? 'ended_from'
            or workflow.completed_at >= (p_filter ->> 'ended_from')::bigint
        )
        and (
            not p_filter ? 'ended_to'
            or workflow.completed_at <= (p_filter ->> 'ended_to')::bigint
        )
        and (not p_filter ? 'names' or workflow.name = any(dbos._filter_values(p_filter, 'names')))
        and (
            not p_filter ? 'queues'
            or coalesce(workflow.queue_name, workflow.home_queue_name)
                = any(dbos._filter_values(p_filter, 'queues'))
        )
        and (
            not p_filter ? 'versions'
            or workflow.application_version = any(dbos._filter_values(p_filter, 'versions'))
        )
        and (
            not p_filter ? 'parents'
            or workflow.parent_workflow_id = any(dbos._filter_values(p_filter, 'parents'))
        )
        and (
            not p_filter ? 'applications'
            or workflow.application_name = any(dbos._filter_values(p_filter, 'applications'))
        )
        and (
            not p_filter ? 'schedules'
            or workflow.schedule_name = any(dbos._filter_values(p_filter, 'schedules'))
        )
        and (
            not p_filter ? 'partitions'
            or workflow.queue_partition_key = any(dbos._filter_values(p_filter, 'partitions'))
        )
        and (
            not p_filter ? 'sources'
            or workflow.forked_from = any(dbos._filter_values(p_filter, 'sources'))
        )
        and (
            not p_filter ? 'attributes'
            or workflow.attributes @> any(dbos._filter_objects(p_filter, 'attributes'))
        )
        and (not p_filter ? 'prefixes' or case jsonb_array_length(p_filter -> 'prefixes')
            -- Only this form can use an index.
            when 1 then starts_with(workflow.workflow_uuid, p_filter -> 'prefixes' ->> 0)
            else workflow.workflow_uuid ^@ any(dbos._filter_values(p_filter, 'prefixes'))
        end)
        and (not p_filter ? 'forked' or workflow.was_forked_from = (p_filter ->> 'forked')::boolean)
        and (not p_filter ?| array['errors', 'steps'] or workflow.status = 'ERROR')
        and (
            not p_filter ? 'errors'
            or dbos._has_error(workflow.workflow_uuid, dbos._filter_values(p_filter, 'errors'))
        )
        and (
            not p_filter ? 'steps'
            or dbos._has_failed_at(workflow.workflow_uuid, dbos._filter_values(p_filter, 'steps'))
        )
        and (
            not p_filter ? 'causes'
            or workflow.status in ('ERROR', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED')
            and workflow.cause = any(dbos._filter_values(p_filter, 'causes'))
        );
$$;

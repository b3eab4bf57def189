-- Here rather than with the functions, because it returns rows of the view.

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
        'id_prefix', 'partition_key', 'error', 'failed_step', 'forked_from'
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

-- Planned for each call, so that only the filters which are given shape the plan.
create or replace function dbos.list_workflows(
    status text default null,
    name text default null,
    queue_name text default null,
    created_after timestamptz default null,
    created_before timestamptz default null,
    parent_id text default null,
    version text default null,
    attributes jsonb default null,
    application text default null,
    schedule_name text default null,
    id_prefix text default null,
    after_created_at timestamptz default null,
    after_id text default null,
    oldest_first boolean default false,
    max_rows integer default 100,
    with_payloads boolean default false,
    partition_key text default null,
    error text default null,
    failed_step text default null,
    forked boolean default null,
    forked_from text default null,
    any_of jsonb default null
)
returns setof dbos.workflows
-- Stable, so that the narrowing and the page are of one snapshot.
language plpgsql stable
set plan_cache_mode = force_custom_plan set jit = off as $$
#variable_conflict use_variable
declare
    v_statuses constant text[] := dbos._checked_statuses(status);
    v_any constant jsonb := dbos._checked_any_of(any_of);
    v_names constant text[] := dbos._accepted(v_any, 'name', name);
    v_queues constant text[] := dbos._accepted(v_any, 'queue_name', queue_name);
    v_parents constant text[] := dbos._accepted(v_any, 'parent_id', parent_id);
    v_versions constant text[] := dbos._accepted(v_any, 'version', version);
    v_attributes constant jsonb[] :=
        dbos._accepted(v_any, 'attributes', dbos._checked_attributes(attributes)::text);
    v_applications constant text[] := dbos._accepted(v_any, 'application', application);
    v_schedules constant text[] := dbos._accepted(v_any, 'schedule_name', schedule_name);
    v_prefixes constant text[] := dbos._accepted(v_any, 'id_prefix', id_prefix);
    v_partitions constant text[] := dbos._accepted(v_any, 'partition_key', partition_key);
    v_errors constant text[] := dbos._accepted(v_any, 'error', error);
    v_steps constant text[] := dbos._accepted(v_any, 'failed_step', failed_step);
    v_sources constant text[] := dbos._accepted(v_any, 'forked_from', forked_from);
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
    v_cursor constant bigint := dbos._to_instant(after_created_at);
    v_ascends constant boolean := coalesce(oldest_first, false);
    v_from bigint :=
        greatest(dbos._to_instant(created_after), case when v_ascends then v_cursor end);
    v_to bigint :=
        least(dbos._to_instant(created_before) - 1, case when not v_ascends then v_cursor end);
    v_ids text[];
begin
    if (after_created_at is null) <> (after_id is null) then
        perform dbos._refuse('after_created_at and after_id go together');
    end if;
    perform dbos._checked_attributes(given.part) from unnest(v_attributes) as given (part);
    -- An empty text would be found in every error.
    perform dbos._checked_text('error', given.part, 65536) from unnest(v_errors) as given (part);

    select narrowed.first_at, narrowed.last_at, narrowed.ids into v_from, v_to, v_ids
    from dbos._narrow_listing(v_names, v_versions, v_queues, v_from, v_to) as narrowed;

    return query
    select
        shown.workflow_id, shown.name, shown.status, shown.queue_name, shown.created_at,
        shown.started_at, shown.completed_at, shown.duration,
        case when with_payloads then shown.input end,
        case when with_payloads then shown.output end,
        case when with_payloads then shown.error end,
        shown.reason, shown.attributes, shown.attempts, shown.application, shown.version,
        shown.executor_id, shown.class_name, shown.config_name, shown.priority, shown.partition_key,
        shown.deduplication_id, shown.delayed_until, shown.timeout, shown.deadline, shown.wake_at,
        shown.updated_at, shown.parent_id, shown.forked_from, shown.schedule_name,
        shown.serialization, shown.generation, shown.context
    from unnest(array(
        select workflow.workflow_uuid
        from dbos.workflow_status as workflow
        where (v_ids is null or workflow.workflow_uuid = any(v_ids))
            and (v_statuses is null or workflow.status = any(v_statuses))
            and (v_names is null or workflow.name = any(v_names))
            and (
                v_queues is null
                or coalesce(workflow.queue_name, workflow.home_queue_name) = any(v_queues)
            )
            and (v_from is null or workflow.created_at >= v_from)
            and (v_to is null or workflow.created_at <= v_to)
            and (v_parents is null or workflow.parent_workflow_id = any(v_parents))
            and (v_versions is null or workflow.application_version = any(v_versions))
            and (v_attributes is null or workflow.attributes @> any(v_attributes))
            and (v_applications is null or workflow.application_name = any(v_applications))
            and (v_schedules is null or workflow.schedule_name = any(v_schedules))
            and (v_prefixes is null or case cardinality(v_prefixes)
                -- Only this form can use an index.
                when 1 then starts_with(workflow.workflow_uuid, v_prefixes[1])
                else workflow.workflow_uuid ^@ any(v_prefixes)
            end)
            and (v_partitions is null or workflow.queue_partition_key = any(v_partitions))
            and (v_errors is null and v_steps is null or workflow.status = 'ERROR')
            and (v_errors is null or dbos._has_error(workflow.workflow_uuid, v_errors))
            and (v_steps is null or dbos._has_failed_at(workflow.workflow_uuid, v_steps))
            and (forked is null or workflow.was_forked_from = forked)
            and (v_sources is null or workflow.forked_from = any(v_sources))
            and (
                after_id is null or workflow.created_at <> v_cursor or case
                    when v_ascends then workflow.workflow_uuid > after_id
                    else workflow.workflow_uuid < after_id
                end
            )
        order by
            case when v_ascends then workflow.created_at end,
            case when v_ascends then workflow.workflow_uuid end,
            workflow.created_at desc,
            workflow.workflow_uuid desc
        limit v_limit
    )) with ordinality as page (id, position)
    inner join dbos.workflows as shown on page.id = shown.workflow_id
    order by page.position;
end;
$$;
comment on function dbos.list_workflows is
'A page of workflows, newest first. For the next, pass the last row''s created_at and id.';

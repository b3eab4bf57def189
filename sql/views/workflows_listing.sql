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
    with_payloads boolean default false
)
returns setof dbos.workflows
language plpgsql
set plan_cache_mode = force_custom_plan set jit = off as $$
#variable_conflict use_variable
declare
    v_statuses constant text[] := dbos._checked_statuses(status);
    v_attributes constant jsonb := dbos._checked_attributes(attributes);
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
    v_cursor constant bigint := dbos._to_instant(after_created_at);
    v_ascends constant boolean := coalesce(oldest_first, false);
    v_from constant bigint :=
        greatest(dbos._to_instant(created_after), case when v_ascends then v_cursor end);
    v_to constant bigint :=
        least(dbos._to_instant(created_before) - 1, case when not v_ascends then v_cursor end);
begin
    if (after_created_at is null) <> (after_id is null) then
        perform dbos._refuse('after_created_at and after_id go together');
    end if;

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
        shown.serialization
    from unnest(array(
        select workflow.workflow_uuid
        from dbos.workflow_status as workflow
        where (v_statuses is null or workflow.status = any(v_statuses))
            and (name is null or workflow.name = name)
            and (
                queue_name is null
                or coalesce(workflow.queue_name, workflow.home_queue_name) = queue_name
            )
            and (v_from is null or workflow.created_at >= v_from)
            and (v_to is null or workflow.created_at <= v_to)
            and (parent_id is null or workflow.parent_workflow_id = parent_id)
            and (version is null or workflow.application_version = version)
            and (v_attributes is null or workflow.attributes @> v_attributes)
            and (application is null or workflow.application_name = application)
            and (schedule_name is null or workflow.schedule_name = schedule_name)
            and (id_prefix is null or starts_with(workflow.workflow_uuid, id_prefix))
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

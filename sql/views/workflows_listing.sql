-- Here rather than with the functions, because it returns rows of the view.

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
    any_of jsonb default null,
    state text default null,
    ended_after timestamptz default null,
    ended_before timestamptz default null,
    cause text default null
)
returns setof dbos.workflows
-- Stable, so that the narrowing and the page are of one snapshot.
language plpgsql stable
set plan_cache_mode = force_custom_plan set jit = off as $$
#variable_conflict use_variable
declare
    v_filter jsonb := dbos._workflow_filter(
        status, name, queue_name, created_after, created_before, parent_id, version, attributes,
        application, schedule_name, id_prefix, partition_key, error, failed_step, forked,
        forked_from, any_of, state, ended_after, ended_before, cause
    );
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
    v_cursor constant bigint := dbos._to_instant(after_created_at);
    v_ascends constant boolean := coalesce(oldest_first, false);
    v_ids text[];
begin
    if (after_created_at is null) <> (after_id is null) then
        perform dbos._refuse('after_created_at and after_id go together');
    end if;

    select narrowed.filter, narrowed.ids into v_filter, v_ids
    from dbos._narrow_filter(
        v_filter, case when v_ascends then v_cursor end, case when not v_ascends then v_cursor end
    ) as narrowed;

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
        select workflow.id
        from dbos._matching_workflows(v_filter, v_ids) as workflow
        where after_id is null or workflow.created_at <> v_cursor or case
            when v_ascends then workflow.id > after_id
            else workflow.id < after_id
        end
        order by
            case when v_ascends then workflow.created_at end,
            case when v_ascends then workflow.id end,
            workflow.created_at desc,
            workflow.id desc
        limit v_limit
    )) with ordinality as page (id, position)
    inner join dbos.workflows as shown on page.id = shown.workflow_id
    order by page.position;
end;
$$;
comment on function dbos.list_workflows is
'A page of workflows, newest first. For the next, pass the last row''s created_at and id.';

-- Raises: 22023.
create or replace function dbos.count_workflows(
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
    partition_key text default null,
    error text default null,
    failed_step text default null,
    forked boolean default null,
    forked_from text default null,
    any_of jsonb default null,
    state text default null,
    ended_after timestamptz default null,
    ended_before timestamptz default null,
    cause text default null,
    max_count integer default null
)
returns bigint
language plpgsql stable
set plan_cache_mode = force_custom_plan set jit = off as $$
#variable_conflict use_variable
declare
    v_filter constant jsonb := dbos._workflow_filter(
        status, name, queue_name, created_after, created_before, parent_id, version, attributes,
        application, schedule_name, id_prefix, partition_key, error, failed_step, forked,
        forked_from, any_of, state, ended_after, ended_before, cause
    );
    v_limit constant integer :=
        case when max_count is not null then dbos._checked_count('max_count', max_count) end;
    v_sample constant record := dbos._listing_sample(v_filter, v_limit);
    v_count bigint;
begin
    -- Workflows of one name may be spread thinly over the whole table.
    if v_sample.is_complete or cardinality(v_sample.ids) = v_limit then
        select count(*) into v_count from dbos._matching_workflows(v_filter, v_sample.ids);
        if v_sample.is_complete or v_count = v_limit then
            return v_count;
        end if;
    end if;

    return (
        select count(*)
        from (select from dbos._matching_workflows(v_filter, null) limit v_limit) as counted
    );
end;
$$;
comment on function dbos.count_workflows is
'How many workflows the filters of list_workflows match. It stops at max_count, if that is given.';

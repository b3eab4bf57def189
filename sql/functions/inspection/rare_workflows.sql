-- Narrowing a listing by name, version or queue, with one small index for all three. It has a range
-- for each combination of them, in the order of creation.

-- workflow_status_listing_idx repeats the expression.
create or replace function dbos._listing_key(p_value text)
returns integer
language sql immutable as $$
    select hashtext(coalesce(p_value, ''));
$$;

create or replace function dbos._has_listing_index()
returns boolean
language sql stable as $$
    select exists (
        select from pg_catalog.pg_index as own
        where own.indexrelid = to_regclass('dbos.workflow_status_listing_idx') and own.indisvalid
    );
$$;

-- The rows of the index. A set, so that the planner inlines it.
create or replace function dbos._listing_entries()
returns table (name integer, version integer, queue integer, created_at bigint, id text)
language sql stable as $$
    select
        dbos._listing_key(workflow.name), dbos._listing_key(workflow.application_version),
        dbos._listing_key(coalesce(workflow.queue_name, workflow.home_queue_name)),
        -- The sum leaves the planner no other index.
        workflow.created_at + 0, workflow.workflow_uuid
    from dbos.workflow_status as workflow;
$$;

-- The combinations that rows have, with one probe each.
create or replace function dbos._listing_ranges(p_most integer)
returns table (name integer, version integer, queue integer)
language sql stable as $$
    with recursive range (name, version, queue) as (
        (
            select entry.name, entry.version, entry.queue from dbos._listing_entries() as entry
            order by entry.name, entry.version, entry.queue
            limit 1
        )
        union all
        select following.name, following.version, following.queue
        from range
        cross join lateral (
            select entry.name, entry.version, entry.queue from dbos._listing_entries() as entry
            -- With the time, so that the scan starts past the range, and does not read through it.
            where (entry.name, entry.version, entry.queue, entry.created_at)
                > (range.name, range.version, range.queue, dbos._never())
            order by entry.name, entry.version, entry.queue, entry.created_at
            limit 1
        ) as following
    )
    select range.name, range.version, range.queue from range limit p_most;
$$;

create or replace function dbos._listing_keys(p_values text[])
returns integer[]
language sql immutable strict as $$
    select array(select dbos._listing_key(given.value) from unnest(p_values) as given (value));
$$;

-- Where, between two times, the workflows with these names, versions and queues may be: their ids
-- if they are few, and else the times of the first and the last. Unknown times stay as given.
create or replace function dbos._narrow_listing(
    p_names text[], p_versions text[], p_queues text[],
    inout first_at bigint, inout last_at bigint, out ids text[]
)
language plpgsql stable
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off
set enable_sort = off as $$
declare
    v_most constant integer := 2000;
    v_from constant bigint := coalesce(first_at, -dbos._never());
    v_to constant bigint := coalesce(last_at, dbos._never());
    v_names constant integer[] := dbos._listing_keys(p_names);
    v_versions constant integer[] := dbos._listing_keys(p_versions);
    v_queues constant integer[] := dbos._listing_keys(p_queues);
    v_found record;
begin
    if coalesce(p_names, p_versions, p_queues) is null or not dbos._has_listing_index() then
        return;
    end if;

    with known as materialized (
        select range.* from dbos._listing_ranges(10 * v_most) as range
    ),
    wanted as materialized (
        select known.* from known
        where coalesce(known.name = any(v_names), true)
            and coalesce(known.version = any(v_versions), true)
            and coalesce(known.queue = any(v_queues), true)
    )
    select
        (select count(*) < 10 * v_most from known) as is_complete,
        min(earliest.created_at) as first_at, max(latest.created_at) as last_at,
        array(
            select entry.id
            from wanted
            cross join lateral dbos._listing_range(wanted.name, wanted.version, wanted.queue)
                as entry
            where entry.created_at between v_from and v_to
            limit v_most
        ) as ids
    into v_found
    from wanted
    cross join lateral (
        select entry.created_at
        from dbos._listing_range(wanted.name, wanted.version, wanted.queue) as entry
        where entry.created_at between v_from and v_to
        order by entry.created_at
        limit 1
    ) as earliest
    cross join lateral (
        select entry.created_at
        from dbos._listing_range(wanted.name, wanted.version, wanted.queue) as entry
        where entry.created_at between v_from and v_to
        order by entry.created_at desc
        limit 1
    ) as latest;

    if v_found.is_complete then
        first_at := v_found.first_at;
        last_at := v_found.last_at;
        ids := case when cardinality(v_found.ids) < v_most then v_found.ids end;
    end if;
end;
$$;

create or replace function dbos._listing_range(p_name integer, p_version integer, p_queue integer)
returns table (created_at bigint, id text)
language sql stable as $$
    select entry.created_at, entry.id from dbos._listing_entries() as entry
    where entry.name = p_name and entry.version = p_version and entry.queue = p_queue;
$$;

-- Narrows a filter to a page's creation times, and to what the indexes tell of where its workflows
-- are. The planner takes them to be spread evenly, and would read back through all later ones.
create or replace function dbos._narrow_filter(
    inout filter jsonb, p_from bigint, p_to bigint, out ids text[]
)
language plpgsql stable
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off as $$
declare
    v_most constant integer := 2000;
    -- Official SDKs write times from their own clocks.
    v_clock_skew_ms constant integer := 3600000;
    v_ended_to constant bigint := filter ->> 'ended_to';
    v_from bigint := greatest((filter ->> 'created_from')::bigint, p_from);
    v_to bigint := least((filter ->> 'created_to')::bigint, p_to);
begin
    if filter ?| array['ended_from', 'ended_to'] then
        ids := array(
            select workflow.workflow_uuid from dbos.workflow_status as workflow
            where workflow.completed_at
                between coalesce((filter ->> 'ended_from')::bigint, -dbos._never())
                and coalesce(v_ended_to, dbos._never())
            limit v_most
        );
        if cardinality(ids) = v_most then
            ids := null;
            v_to := least(v_to, dbos._after(v_ended_to, v_clock_skew_ms));
        end if;
    end if;

    if ids is null then
        select narrowed.first_at, narrowed.last_at, narrowed.ids into v_from, v_to, ids
        from dbos._narrow_listing(
            dbos._filter_values(filter, 'names'), dbos._filter_values(filter, 'versions'),
            dbos._filter_values(filter, 'queues'), v_from, v_to
        ) as narrowed;
    end if;
    filter := jsonb_strip_nulls(
        filter || jsonb_build_object('created_from', v_from, 'created_to', v_to)
    );
end;
$$;

-- Up to p_most workflows that may have the filter's names, versions and queues, and whether there
-- are no others. Null if it has none of those.
create or replace function dbos._listing_sample(
    p_filter jsonb, p_most integer, out ids text[], out is_complete boolean
)
language plpgsql stable
set plan_cache_mode = force_generic_plan set enable_seqscan = off set enable_bitmapscan = off
set enable_sort = off as $$
declare
    v_most constant integer := 20000;
    v_names constant integer[] := dbos._listing_keys(dbos._filter_values(p_filter, 'names'));
    v_versions constant integer[] := dbos._listing_keys(dbos._filter_values(p_filter, 'versions'));
    v_queues constant integer[] := dbos._listing_keys(dbos._filter_values(p_filter, 'queues'));
begin
    if coalesce(v_names, v_versions, v_queues) is null or not dbos._has_listing_index() then
        return;
    end if;

    with known as materialized (select range.* from dbos._listing_ranges(v_most) as range)
    select
        (select count(*) < v_most from known),
        array(
            select entry.id
            from known
            cross join lateral dbos._listing_range(known.name, known.version, known.queue) as entry
            where coalesce(known.name = any(v_names), true)
                and coalesce(known.version = any(v_versions), true)
                and coalesce(known.queue = any(v_queues), true)
                and entry.created_at
                between coalesce((p_filter ->> 'created_from')::bigint, -dbos._never())
                and coalesce((p_filter ->> 'created_to')::bigint, dbos._never())
            limit least(p_most, v_most)
        )
    into is_complete, ids;
    is_complete := is_complete and cardinality(ids) < least(p_most, v_most);
end;
$$;

create or replace function dbos._index_problems()
returns table (problem text, subject text, workflows bigint, detail text, hint text)
language sql stable as $$
    select
        'missing_index', 'workflow_status_listing_idx', null::bigint,
        'Listing by a rare name, version or queue reads every workflow. The upgrade left this '
        'index to you, since building it in a transaction would have stopped all work.',
        case
            when to_regclass('dbos.workflow_status_listing_idx') is not null
                then 'reindex index concurrently dbos.workflow_status_listing_idx;'
            else 'create index concurrently workflow_status_listing_idx on dbos.workflow_status ('
                'hashtext(coalesce(name, '''')), hashtext(coalesce(application_version, '''')), '
                'hashtext(coalesce(coalesce(queue_name, home_queue_name), '''')), '
                '(created_at + 0));'
        end
    where not dbos._has_listing_index();
$$;

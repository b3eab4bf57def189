-- Failed and parked workflows, grouped by cause.

-- Raises: 22023.
create or replace function dbos._group_failures(p_filter jsonb, p_buckets integer, p_limit integer)
returns table (
    cause text, workflows bigint, first_at bigint, last_at bigint, example_id text, trend bigint[],
    trend_from bigint, trend_to bigint
)
language plpgsql stable
set plan_cache_mode = force_custom_plan set jit = off set work_mem = '32MB' as $$
#variable_conflict use_column
declare
    v_now constant bigint := dbos._now_ms();
begin
    if p_buckets not between 1 and 1000 then
        perform dbos._refuse('buckets must be from 1 to 1000');
    end if;

    return query
    with failure as materialized (
        select matched.id, matched.cause collate "C" as cause, matched.ended_at
        from dbos._matching_workflows(p_filter, null) as matched
    ),
    span as materialized (
        select
            coalesce((p_filter ->> 'ended_from')::bigint, min(failure.ended_at)) as first_at,
            greatest(
                least((p_filter ->> 'ended_to')::bigint, v_now), max(failure.ended_at)
            ) + 1::numeric as end_at
        from failure
    ),
    bucket as (
        select
            failure.cause,
            div(
                (failure.ended_at::numeric - span.first_at) * p_buckets, span.end_at - span.first_at
            )::integer as number,
            count(*) as workflows, min(failure.ended_at) as first_at,
            max(failure.ended_at) as last_at,
            -- The id of the latest, without a sort.
            max(lpad(failure.ended_at::text, 20, '0') || failure.id collate "C") as latest
        from failure
        cross join span
        group by 1, 2
    ),
    largest as (
        select
            bucket.cause, sum(bucket.workflows)::bigint as workflows,
            min(bucket.first_at) as first_at, max(bucket.last_at) as last_at,
            substr(max(bucket.latest), 21) as example_id,
            array_agg(bucket.number) as numbers, array_agg(bucket.workflows) as counts
        from bucket
        group by bucket.cause
        order by 2 desc, 4 desc, 1
        limit p_limit
    )
    select
        largest.cause collate "default", largest.workflows, largest.first_at, largest.last_at,
        largest.example_id collate "default",
        array(
            select coalesce(largest.counts[array_position(largest.numbers, slot.number)], 0)
            from generate_series(0, p_buckets - 1) as slot (number)
        ),
        span.first_at, (span.end_at - 1)::bigint
    from largest
    cross join span;
end;
$$;

-- In SQL, since PL/pgSQL lets no column share a parameter's name. Raises: 22023.
create or replace function dbos.list_failures(
    ended_after timestamptz default null,
    ended_before timestamptz default null,
    name text default null,
    queue_name text default null,
    application text default null,
    version text default null,
    created_after timestamptz default null,
    buckets integer default 24,
    max_rows integer default 100
)
returns table (
    cause text, name text, status text, failed_step text, error text, workflows bigint,
    first_seen_at timestamptz, last_seen_at timestamptz, example_id text, example_error text,
    trend bigint[], trend_starts_at timestamptz, trend_ends_at timestamptz
)
language sql stable set jit = off as $$
    select
        grouped.cause, line.name, line.status, line.step,
        dbos._say_failure(line.class, dbos._masked(line.message)), grouped.workflows,
        dbos._to_timestamp(grouped.first_at), dbos._to_timestamp(grouped.last_at),
        grouped.example_id, dbos._say_failure(line.class, line.message), grouped.trend,
        dbos._to_timestamp(grouped.trend_from), dbos._to_timestamp(grouped.trend_to)
    from dbos._group_failures(
        dbos._workflow_filter(
            p_status => 'error, parked', p_name => list_failures.name, p_queue_name => queue_name,
            p_application => application, p_version => version, p_created_after => created_after,
            p_ended_after => ended_after, p_ended_before => ended_before
        ),
        dbos._checked_count('buckets', buckets), dbos._checked_count('max_rows', max_rows)
    ) as grouped
    cross join lateral dbos._failure_line(grouped.example_id) as line
    order by grouped.workflows desc, grouped.last_at desc, grouped.cause;
$$;
comment on function dbos.list_failures is
'Failed and parked workflows, grouped by name, step and error. The largest group comes first.';

-- The creation time from which there are about this many failures. Null if that is all of them.
create or replace function dbos._failures_cutoff(p_most integer)
returns timestamptz
language sql stable set enable_seqscan = off set enable_bitmapscan = off set jit = off as $$
    select dbos._to_timestamp(failure.created_at)
    from unnest(array['ERROR', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED']) as ending (status)
    cross join lateral (
        select workflow.created_at from dbos.workflow_status as workflow
        -- The list lets the planner use the partial index.
        where workflow.status in ('ERROR', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED')
            and workflow.status = ending.status
        order by workflow.created_at desc
        limit p_most + 1
    ) as failure
    order by failure.created_at desc
    limit 1 offset p_most;
$$;

-- What the dashboard and its metrics read. Each result is bounded, however much is stored.

-- Arrivals and ends are counted from their indexes alone; only unsuccessful rows are read.
-- Raises: 22023.
create or replace function dbos.list_activity(
    period interval default '1 hour', buckets integer default 60
)
returns table (
    starts_at timestamptz, created bigint, succeeded bigint, failed bigint, cancelled bigint,
    backlog bigint
)
language plpgsql as $$
declare
    v_buckets constant integer := dbos._checked_count('buckets', buckets);
    v_width constant bigint := ceil(dbos._to_ms(period) / v_buckets);
    v_from constant bigint := dbos._now_ms() + 1 - v_width * v_buckets;
begin
    if coalesce(v_width <= 0 or v_buckets > 1000, true) then
        perform dbos._refuse('period must be positive, and buckets from 1 to 1000');
    end if;

    return query
    with unsuccessful as materialized (
        select
            (workflow.completed_at - v_from) / v_width as number,
            count(*) filter (where workflow.status <> 'CANCELLED') as failures,
            count(*) filter (where workflow.status = 'CANCELLED') as cancellations
        from dbos.workflow_status as workflow
        where workflow.status in ('ERROR', 'CANCELLED', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED')
            -- The sum keeps the planner off the index of all ends, where most rows are successes.
            and workflow.completed_at + 0 >= v_from
        group by 1
    ),
    counted as materialized (
        select
            bucket.number,
            (
                select count(*) from dbos.workflow_status as workflow
                where workflow.created_at >= v_from + bucket.number * v_width
                    and workflow.created_at < v_from + (bucket.number + 1) * v_width
            ) as arrivals,
            (
                select count(*) from dbos.workflow_status as workflow
                where workflow.completed_at >= v_from + bucket.number * v_width
                    and workflow.completed_at < v_from + (bucket.number + 1) * v_width
            ) as ends,
            coalesce(unsuccessful.failures, 0) as failures,
            coalesce(unsuccessful.cancellations, 0) as cancellations
        from generate_series(0, v_buckets - 1) as bucket (number)
        left join unsuccessful on bucket.number = unsuccessful.number
    )
    select
        dbos._to_timestamp(v_from + counted.number * v_width),
        counted.arrivals,
        counted.ends - counted.failures - counted.cancellations,
        counted.failures,
        counted.cancellations,
        -- Today's backlog, with all that happened after the bucket undone.
        greatest(
            0,
            (select count(*) from dbos.workflow_status where status in ('ENQUEUED', 'PENDING'))
            + (select count(*) from dbos.workflow_status where status = 'DELAYED')
            - coalesce(sum(counted.arrivals - counted.ends) over later, 0)
        )::bigint
    from counted
    window later as (order by counted.number rows between 1 following and unbounded following)
    order by counted.number;
end;
$$;
comment on function dbos.list_activity is
'Workflows created and ended in each bucket up to now, and those unfinished at its end.';

-- No index has errors in order of their ends. Where they are common, the latest ends hold enough
-- of them; where they are rare, the index of failures is short. Raises: 22023.
create or replace function dbos.list_latest_errors(max_rows integer default 10)
returns table (
    workflow_id text, name text, status text, queue_name text, completed_at timestamptz,
    duration interval
)
language plpgsql stable set jit = off as $$
declare
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
    v_ids text[];
begin
    v_ids := array(
        select latest.workflow_uuid
        from (
            select workflow.workflow_uuid, workflow.status, workflow.completed_at
            from dbos.workflow_status as workflow
            where workflow.completed_at is not null
            order by workflow.completed_at desc
            limit 5000
        ) as latest
        where latest.status = 'ERROR'
        order by latest.completed_at desc
        limit v_limit
    );
    if cardinality(v_ids) < v_limit then
        v_ids := array(
            select workflow.workflow_uuid
            from dbos.workflow_status as workflow
            where workflow.status = 'ERROR'
            -- The sum keeps the planner off the index of all ends.
            order by workflow.completed_at + 0 desc nulls last
            limit v_limit
        );
    end if;

    return query
    select
        shown.workflow_id, shown.name, shown.status, shown.queue_name, shown.completed_at,
        shown.duration
    from dbos.workflows as shown
    where shown.workflow_id = any(v_ids)
    order by array_position(v_ids, shown.workflow_id);
end;
$$;
comment on function dbos.list_latest_errors is
'The workflows that ended in ERROR most recently, however long ago they were created.';

-- The histograms of dbos.timing_series.

-- Twenty buckets for each power of ten, each at most 15% wider than the last, up to three years.
-- Immutable, so that it is worked out once for each plan.
create or replace function dbos._bucket_bounds()
returns bigint[]
language sql immutable as $$
    select array_agg(distinct bound.ms order by bound.ms) || dbos._never()
    from generate_series(-3, 8) as power
    cross join unnest(array[
        100, 112, 125, 140, 160, 180, 200, 224, 250, 280, 315, 355, 400, 450, 500, 560, 630, 710,
        800, 900
    ]) as digits
    cross join lateral (select floor(digits * 10::numeric ^ power)::bigint) as bound (ms);
$$;

-- The least bound that is not below the duration.
create or replace function dbos._bucket_of(p_ms bigint)
returns bigint
language sql immutable as $$
    select (dbos._bucket_bounds())[width_bucket(p_ms - 1, dbos._bucket_bounds()) + 1];
$$;

create or replace function dbos._add_histograms(p_old jsonb, p_new jsonb)
returns jsonb
language plpgsql immutable as $$
begin
    return p_old || coalesce((
        select jsonb_object_agg(bucket.key, jsonb_build_array(
            (bucket.value -> 0)::numeric + coalesce((p_old -> bucket.key -> 0)::numeric, 0),
            (bucket.value -> 1)::numeric + coalesce((p_old -> bucket.key -> 1)::numeric, 0)
        ))
        from jsonb_each(p_new) as bucket
    ), '{}');
end;
$$;

-- Of the durations that p_now has gained since p_before. A percentile is the mean of the bucket
-- that it falls in, which is exact where durations are few or all alike.
create or replace function dbos._summarize_histogram(
    p_now jsonb, p_before jsonb, out median interval, out p95 interval, out total interval
)
language plpgsql immutable as $$
begin
    with gained as (
        select
            bucket.key::bigint as bound,
            (bucket.value -> 0)::bigint
            - coalesce((p_before -> bucket.key -> 0)::bigint, 0) as amount,
            (bucket.value -> 1)::numeric
            - coalesce((p_before -> bucket.key -> 1)::numeric, 0) as sum_ms
        from jsonb_each(p_now) as bucket
    ),
    ranked as (
        select
            gained.amount, gained.sum_ms,
            sum(gained.amount) over (order by gained.bound)::bigint as up_to_here,
            sum(gained.amount) over ()::bigint as in_all
        from gained
        where gained.amount > 0
    )
    select
        dbos._to_interval(round(min(sum_ms / amount) filter (where up_to_here * 2 >= in_all))),
        dbos._to_interval(
            round(min(sum_ms / amount) filter (where up_to_here * 20 >= in_all * 19))
        ),
        dbos._to_interval(sum(sum_ms))
    into median, p95, total
    from ranked;
end;
$$;

-- Reads two rows for each name, however long the period. Raises: 22023.
create or replace function dbos.list_timings(period interval default '1 hour')
returns table (
    kind text, name text, ended bigint, succeeded bigint, failed bigint, cancelled bigint,
    failure_rate double precision, wait_median interval, wait_p95 interval, run_median interval,
    run_p95 interval, run_total interval, counted_since timestamptz, counted_until timestamptz
)
language plpgsql as $$
declare
    v_period_ms constant numeric := dbos._to_ms(dbos._required('period', period));
    v_grain_ms constant bigint := (
        select min(tier.grain_ms) from dbos._timing_grains() as tier
        where v_period_ms between 1 and tier.reach_ms
    );
    v_from bigint;
begin
    if v_grain_ms is null then
        perform dbos._refuse(
            format('period is %s, and must be positive and at most 30 days', period)
        );
    end if;
    v_from := (dbos._now_ms() - v_period_ms::bigint) / v_grain_ms * v_grain_ms;

    return query
    select
        series.kind, series.name, gained.succeeded + gained.failed + gained.cancelled,
        gained.succeeded, gained.failed, gained.cancelled,
        gained.failed::float8 / nullif(gained.succeeded + gained.failed + gained.cancelled, 0),
        waited.median, waited.p95, ran.median, ran.p95, ran.total,
        dbos._to_timestamp(greatest(v_from, progress.counted_since)),
        dbos._to_timestamp(progress.counted_until)
    from dbos.timing_progress as progress
    cross join dbos.timing_series as series
    cross join lateral (
        select snapshot.* from dbos.timing_snapshots as snapshot
        where snapshot.kind = series.kind and snapshot.name = series.name
            and snapshot.taken_at >= v_from
        order by snapshot.taken_at
        limit 1
    ) as earlier
    cross join lateral (
        select
            series.succeeded - earlier.succeeded, series.failed - earlier.failed,
            series.cancelled - earlier.cancelled
    ) as gained (succeeded, failed, cancelled)
    -- The concatenation unpacks a compressed value once, and not for each bucket.
    cross join lateral dbos._summarize_histogram(series.waits, earlier.waits || '{}') as waited
    cross join lateral dbos._summarize_histogram(series.runs, earlier.runs || '{}') as ran
    order by series.kind desc, ran.total desc nulls last, series.name;
end;
$$;
comment on function dbos.list_timings is
'Ends, failure rate, queue wait and run time over a period, by workflow name and step name.';

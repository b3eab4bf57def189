-- Housekeeping adds ends to the totals in the order of their times, behind a watermark. So
-- finishing and checkpointing write nothing for it.

-- The most names of each kind. The rest share one.
create or replace function dbos._most_timed_names()
returns integer
language sql immutable as $$
    select 500;
$$;

-- A period that reaches up to reach_ms back starts at a multiple of grain_ms.
create or replace function dbos._timing_grains()
returns table (grain_ms bigint, reach_ms bigint)
language sql immutable as $$
    select dbos._to_ms(tier.grain)::bigint, dbos._to_ms(tier.reach)::bigint
    from (
        values (interval '1 minute', interval '2 hours'), ('10 minutes', '1 day'),
        ('1 hour', '7 days'), ('6 hours', '30 days')
    ) as tier (grain, reach);
$$;

-- The other transactions that may hold an uncommitted end. Unlike pg_stat_activity, pg_locks
-- shows those of every role.
create or replace function dbos._open_writers()
returns text[]
language plpgsql as $$
begin
    return array(
        select held.virtualtransaction from pg_catalog.pg_locks as held
        where held.relation
            in ('dbos.workflow_status'::regclass, 'dbos.operation_outputs'::regclass)
            and held.database = (
                select own.oid from pg_catalog.pg_database as own
                where own.datname = current_database()
            )
            and held.mode = 'RowExclusiveLock' and held.pid is distinct from pg_backend_pid()
    );
end;
$$;

-- Moves settled_until as far as the open transactions allow. An end is stamped before it commits,
-- and would be missed if the watermark passed it in between.
create or replace function dbos._settle_ends(p_progress dbos.timing_progress, p_now bigint)
returns dbos.timing_progress
language plpgsql as $$
declare
    -- Between reading the clock and writing, and for official SDKs, which use their own clocks.
    v_slack_ms constant integer := 5000;
    v_patience_ms constant integer := 300000;
    v_open constant text[] := dbos._open_writers();
begin
    p_progress.checked_at := p_now;
    if p_progress.writers && v_open and p_now - p_progress.noted_at < v_patience_ms then
        return p_progress;
    end if;

    p_progress.overdue_writers := array(
        select unnest(p_progress.writers || p_progress.overdue_writers)
        intersect
        select unnest(v_open)
    );
    p_progress.writers := array(
        select unnest(v_open) except select unnest(p_progress.overdue_writers)
    );
    p_progress.settled_until :=
        case when p_progress.writers = '{}' then p_now else p_progress.noted_at end - v_slack_ms;
    p_progress.noted_at := p_now;
    return p_progress;
end;
$$;

-- Otherwise a clock that was once a year ahead would stop the counting for a year.
create or replace function dbos._follow_clock_back(p_progress dbos.timing_progress, p_now bigint)
returns dbos.timing_progress
language plpgsql as $$
begin
    delete from dbos.timing_snapshots as snapshot where snapshot.taken_at > p_now;
    update dbos.timing_series as series set last_minute = p_now - p_now % 60000
    where series.last_minute > p_now;

    p_progress.counted_since := least(p_progress.counted_since, p_now);
    p_progress.counted_until := p_now;
    p_progress.settled_until := p_now;
    p_progress.noted_at := p_now;
    return p_progress;
end;
$$;

-- The series that counts a name, which is made if there is room.
create or replace function dbos._series_for(p_kind text, p_name text)
returns dbos.timing_series
language plpgsql as $$
declare
    v_name text := coalesce(nullif(left(p_name, 512), ''), '(other)');
    v_series dbos.timing_series;
begin
    select series.* into v_series from dbos.timing_series as series
    where series.kind = p_kind and series.name = v_name;
    if found then
        return v_series;
    elsif v_name <> '(other)' and dbos._most_timed_names() <= (
        select count(*) from dbos.timing_series as series where series.kind = p_kind
    ) then
        return dbos._series_for(p_kind, '(other)');
    end if;

    insert into dbos.timing_series as series (kind, name) values (p_kind, v_name)
    returning series.* into v_series;
    return v_series;
end;
$$;

-- A snapshot is kept for as long as a period can start with it: the first of each hour for a week.
create or replace function dbos._take_snapshot(p_series dbos.timing_series, p_minute bigint)
returns void
language plpgsql as $$
begin
    insert into dbos.timing_snapshots (
        kind, name, taken_at, expires_at, succeeded, failed, cancelled, waits, runs
    )
    select
        p_series.kind, p_series.name, p_minute, p_minute + max(tier.reach_ms + tier.grain_ms),
        p_series.succeeded, p_series.failed, p_series.cancelled, p_series.waits, p_series.runs
    from dbos._timing_grains() as tier
    where p_minute / tier.grain_ms > p_series.last_minute / tier.grain_ms
    on conflict do nothing;
end;
$$;

-- Adds the ends of a span, which all fall in p_minute.
create or replace function dbos._add_ends(p_from bigint, p_until bigint, p_minute bigint)
returns void
language plpgsql as $$
declare
    v_new record;
    v_series dbos.timing_series;
    v_full_kinds constant text[] := array(
        select series.kind from dbos.timing_series as series
        group by series.kind having count(*) >= dbos._most_timed_names()
    );
begin
    for v_new in
        with ended as materialized (
            select
                given.kind, given.outcome, given.wait_ms, given.run_ms,
                -- Names that are never repeated would otherwise cost a write each.
                case when given.kind <> all(v_full_kinds) then given.name else (
                    select series.name from dbos.timing_series as series
                    where series.kind = given.kind and series.name = left(given.name, 512)
                ) end as name
            from dbos._ends_between(p_from, p_until) as given
        ),
        bucket as (
            select
                ended.kind, ended.name, ended.outcome, dbos._bucket_of(ended.run_ms) as bound,
                count(*) as amount, sum(ended.run_ms) as sum_ms
            from ended
            group by 1, 2, 3, 4
            union all
            select
                ended.kind, ended.name, null, dbos._bucket_of(ended.wait_ms), count(*),
                sum(ended.wait_ms)
            from ended
            where ended.wait_ms is not null
            group by 1, 2, 3, 4
        ),
        merged as (
            select
                bucket.kind, bucket.name, bucket.outcome is null as is_wait, bucket.bound,
                jsonb_build_array(sum(bucket.amount), sum(bucket.sum_ms)) as content,
                sum(bucket.amount) filter (where bucket.outcome = 'succeeded') as succeeded,
                sum(bucket.amount) filter (where bucket.outcome = 'failed') as failed,
                sum(bucket.amount) filter (where bucket.outcome = 'cancelled') as cancelled
            from bucket
            group by 1, 2, 3, 4
        )
        select
            kind, name, sum(succeeded) as succeeded, sum(failed) as failed,
            sum(cancelled) as cancelled,
            jsonb_object_agg(bound, content) filter (where is_wait) as waits,
            jsonb_object_agg(bound, content) filter (where not is_wait and bound >= 0) as runs
        from merged
        group by kind, name
    loop
        v_series := dbos._series_for(v_new.kind, v_new.name);
        if v_series.last_minute < p_minute then
            perform dbos._take_snapshot(v_series, p_minute);
        end if;

        update dbos.timing_series as series
        set last_minute = greatest(series.last_minute, p_minute),
            succeeded = series.succeeded + coalesce(v_new.succeeded, 0),
            failed = series.failed + coalesce(v_new.failed, 0),
            cancelled = series.cancelled + coalesce(v_new.cancelled, 0),
            waits = dbos._add_histograms(series.waits, v_new.waits),
            runs = dbos._add_histograms(series.runs, v_new.runs)
        where series.kind = v_series.kind and series.name = v_series.name;
    end loop;
end;
$$;

-- Counts a batch of ends from p_from on, within one minute, and gives the time that it got to.
create or replace function dbos._count_ends(p_from bigint, p_settled_until bigint)
returns bigint
language plpgsql as $$
declare
    v_first constant bigint := dbos._time_after_ends(p_from, p_settled_until, 0);
    v_minute constant bigint := v_first - v_first % 60000;
    v_until bigint := least(p_settled_until, v_minute + 60000);
begin
    if v_first is not null then
        v_until := coalesce(dbos._time_after_ends(p_from, v_until, 2000) + 1, v_until);
        perform dbos._add_ends(p_from, v_until, v_minute);
    end if;
    return v_until;
end;
$$;

create or replace function dbos._prune_timings(p_counted_until bigint, p_now bigint)
returns void
language plpgsql as $$
begin
    -- More than a batch counts, so that pruning keeps up.
    delete from dbos.uncounted_ends as ended
    where ended.end_id = any(array(
        select aged.end_id from dbos.uncounted_ends as aged
        where aged.ended_at < p_counted_until
        order by aged.ended_at
        limit 5000
    ));

    delete from dbos.timing_snapshots as snapshot
    where snapshot.expires_at = any(array(
        select aged.expires_at from dbos.timing_snapshots as aged
        where aged.expires_at < p_now
        order by aged.expires_at
        limit 1000
    ));

    -- A name that no period reaches gives up its place, unless it can still be enqueued.
    delete from dbos.timing_series as series
    where series.last_minute < p_counted_until - dbos._to_ms('32 days')::bigint and not (
        series.kind = 'workflow'
        and series.name in (select known.name from dbos.workflow_types as known)
    );
end;
$$;

-- Looks for new ends every five seconds. True if there are more to count.
-- Locks: the progress row, unless it is busy. Only its holder writes the totals and snapshots.
create or replace function dbos._count_timings()
returns boolean
language plpgsql as $$
declare
    v_now bigint := dbos._now_ms();
    v_progress dbos.timing_progress;
begin
    select progress.* into v_progress from dbos.timing_progress as progress
    where progress.counted_until < progress.settled_until
        or abs(v_now - progress.checked_at) >= 5000
    for no key update skip locked;
    if not found then
        return false;
    end if;

    v_now := dbos._now_ms();
    if v_now < v_progress.counted_until - 60000 then
        v_progress := dbos._follow_clock_back(v_progress, v_now);
    end if;
    if v_progress.counted_until >= v_progress.settled_until then
        v_progress := dbos._settle_ends(v_progress, v_now);
    end if;
    if v_progress.counted_until < v_progress.settled_until then
        v_progress.counted_until :=
            dbos._count_ends(v_progress.counted_until, v_progress.settled_until);
        perform dbos._prune_timings(v_progress.counted_until, v_now);
    end if;

    update dbos.timing_progress as progress
    set counted_since = v_progress.counted_since,
        counted_until = v_progress.counted_until,
        settled_until = v_progress.settled_until,
        checked_at = v_progress.checked_at,
        noted_at = v_progress.noted_at,
        writers = v_progress.writers,
        overdue_writers = v_progress.overdue_writers
    where progress.only_row;
    return v_progress.counted_until < v_progress.settled_until;
end;
$$;

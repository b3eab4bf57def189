create or replace view dbos.timing_totals as
select
    series.kind,
    series.name,
    series.succeeded,
    series.failed,
    series.cancelled,
    series.waits,
    series.runs
from dbos.timing_series as series
union all
-- Prometheus sees a first end as an increase only if it has seen the zero before it.
(
    select distinct
        'workflow' as kind,
        known.name,
        0 as succeeded,
        0 as failed,
        0 as cancelled,
        '{}'::jsonb as waits,
        '{}'::jsonb as runs
    from dbos.workflow_types as known
    where
        known.name not in (
            select series.name from dbos.timing_series as series
            where series.kind = 'workflow'
        )
    order by known.name
    limit greatest(0, dbos._most_timed_names() - (
        select count(*) from dbos.timing_series as series
        where series.kind = 'workflow'
    ))
);
comment on view dbos.timing_totals is
'Counters and histograms of every end so far, by name. No retry or deletion lowers them.';

comment on column dbos.timing_totals.kind is 'Either workflow or step.';
comment on column dbos.timing_totals.name is 'Names past the first 500 of a kind share (other).';
comment on column dbos.timing_totals.succeeded is 'How many succeeded.';
comment on column dbos.timing_totals.failed is 'How many failed or were parked.';
comment on column dbos.timing_totals.cancelled is 'How many were cancelled.';
comment on column dbos.timing_totals.waits is
'Queue waits in milliseconds: from each bucket''s upper bound to its count and sum.';
comment on column dbos.timing_totals.runs is 'Run times, in the same form.';

create or replace view dbos.timing_coverage as
select
    dbos._to_timestamp(progress.counted_since) as counted_since,
    dbos._to_timestamp(progress.counted_until) as counted_until,
    dbos._to_interval(greatest(dbos._now_ms() - progress.counted_until, 0)) as behind_by
from dbos.timing_progress as progress;
comment on view dbos.timing_coverage is 'One row: the span of time that the timings have counted.';

comment on column dbos.timing_coverage.counted_since is
'The installation, or the upgrade that brought timings.';
comment on column dbos.timing_coverage.counted_until is 'Later ends are not counted yet.';
comment on column dbos.timing_coverage.behind_by is
'Up to 20 seconds, or more while no worker is live or a write stays uncommitted.';

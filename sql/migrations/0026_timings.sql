-- A histogram is a JSON object. A key is a bucket's upper bound in milliseconds, and its value is
-- the count and the sum of the durations in that bucket.
create table dbos.timing_series (
    kind text not null,
    name text not null,
    last_minute bigint not null default 0,
    succeeded bigint not null default 0,
    failed bigint not null default 0,
    cancelled bigint not null default 0,
    waits jsonb not null default '{}',
    runs jsonb not null default '{}',
    primary key (kind, name)
);
comment on table dbos.timing_series is
'Totals of the ends of each workflow name and step name. They only rise.';

create table dbos.timing_snapshots (
    kind text not null,
    name text not null,
    taken_at bigint not null,
    expires_at bigint not null,
    succeeded bigint not null,
    failed bigint not null,
    cancelled bigint not null,
    waits jsonb not null,
    runs jsonb not null,
    primary key (kind, name, taken_at)
);
comment on table dbos.timing_snapshots is
'The totals at the start of a minute in which they rose. A period is today''s less one of these.';

create index timing_snapshots_expiry_idx on dbos.timing_snapshots (expires_at);

create table dbos.uncounted_ends (
    end_id bigint generated always as identity primary key,
    kind text not null,
    name text,
    outcome text not null,
    ended_at bigint not null,
    wait_ms bigint,
    run_ms bigint
);
comment on table dbos.uncounted_ends is
'Ends whose rows were deleted or run again before the timings had counted them.';

create index uncounted_ends_time_idx on dbos.uncounted_ends (ended_at);

create table dbos.timing_progress (
    only_row boolean primary key default true constraint has_one_row check (only_row),
    counted_since bigint not null,
    counted_until bigint not null,
    settled_until bigint not null default 0,
    checked_at bigint not null default 0,
    noted_at bigint not null default 0,
    writers text[] not null default '{}',
    overdue_writers text[] not null default '{}'
);
comment on table dbos.timing_progress is 'How far the timings have counted.';
comment on column dbos.timing_progress.settled_until is 'Every earlier end has committed.';
comment on column dbos.timing_progress.writers is
'The transactions that may have held an uncommitted end at noted_at.';
comment on column dbos.timing_progress.overdue_writers is 'Those no longer waited for.';

-- Counting starts here, so that an upgrade leaves no backlog to read through.
insert into dbos.timing_progress (counted_since, counted_until)
select
    installed.instant as counted_since,
    installed.instant as counted_until
from (select floor(extract(epoch from now()) * 1000) as instant) as installed;

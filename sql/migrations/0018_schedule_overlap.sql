-- What a tick does while a run of its schedule is unfinished.

alter table dbos.workflow_schedules
add column overlap text not null default 'allow',
add constraint overlap_is_known check (overlap in ('allow', 'skip', 'wait', 'cancel')) not valid,
add column waiting_tick jsonb,
add column skipped_ticks bigint not null default 0,
add column last_skipped_at bigint,
add column held_since bigint,
add column resumed_at bigint;
comment on column dbos.workflow_schedules.waiting_tick is
'The one tick that waits for a run to end, as a span. It has no workflow until then.';
comment on column dbos.workflow_schedules.held_since is
'When a tick was first skipped or made to wait, since the last run was enqueued.';
comment on column dbos.workflow_schedules.resumed_at is 'When its last pause ended.';

alter table dbos.schedule_backfills add column is_automatic boolean not null default false;
comment on column dbos.schedule_backfills.is_automatic is
'Whether these are missed ticks, which automatic_backfill makes up for one at a time.';

create table dbos.unfinished_runs (
    workflow_uuid text primary key
    references dbos.workflow_status on update cascade on delete cascade,
    schedule_name text not null,
    is_backfill boolean not null default false
);
create index unfinished_runs_schedule_idx on dbos.unfinished_runs (schedule_name, workflow_uuid);
comment on table dbos.unfinished_runs is
'The scheduled runs that have not ended, so that a tick need not read through those that have.';

-- Flow control, schedules, retries and retention.

alter table dbos.queues add column is_paused boolean;
comment on column dbos.queues.is_paused is 'A paused queue takes workflows, but starts none.';

create index workflow_status_partitioned_idx
on dbos.workflow_status (queue_name, queue_partition_key, priority, created_at, arrival)
where status = 'ENQUEUED' and queue_partition_key is not null;

create table dbos.queue_turns (
    queue_name text primary key,
    last_partition_key text not null,
    cut_short_at bigint
);
comment on table dbos.queue_turns is 'Where each partitioned queue has got to in its round.';

-- Apart from the workflows, so that cancelling or deleting one refunds nothing.
create table dbos.rate_slots (
    queue_name text not null,
    partition_key text not null,
    taken_at bigint not null,
    taken_before bigint not null,
    taken integer not null,
    expires_at bigint not null,
    primary key (queue_name, partition_key, taken_at)
);
comment on table dbos.rate_slots is
'Recent starts under each rate limit, with a running total. The whole queue''s key is empty.';

create index rate_slots_expiry_idx on dbos.rate_slots (expires_at);

alter table dbos.workflow_output
add column failed_step_id integer,
add column aftermath_step_id integer,
add column handled_step_ids integer[];

comment on column dbos.workflow_output.failed_step_id is 'The step whose error ended the workflow.';
comment on column dbos.workflow_output.aftermath_step_id is
'The first step that was called after the body had been given that error.';
comment on column dbos.workflow_output.handled_step_ids is
'Steps between those two whose errors the body had got past, and which a retry therefore keeps.';

alter table dbos.workflow_status add column aftermath_child_ids text[];
comment on column dbos.workflow_status.aftermath_child_ids is
'Children that were started about a failure which has since been retried.';

alter table dbos.workflow_schedules
add column workflow_config_name text,
add column partition_key text,
add column fired_until bigint,
add column next_fire_at bigint,
add column error text;

comment on column dbos.workflow_schedules.fired_until is
'Every tick up to this instant has been fired or skipped.';
comment on column dbos.workflow_schedules.next_fire_at is 'Null until a worker has worked it out.';
comment on column dbos.workflow_schedules.error is 'Why the schedule cannot fire.';

create table dbos.schedule_backfills (
    backfill_id bigint generated always as identity primary key,
    schedule_id text not null references dbos.workflow_schedules on delete cascade,
    fired_until bigint not null,
    end_at bigint not null
);
comment on table dbos.schedule_backfills is 'Spans of past ticks that workers have yet to fire.';

alter table dbos.worker_leases add column present_since bigint;
comment on column dbos.worker_leases.present_since is
'Since when the worker has been in touch without a break. Ticks before that were missed.';

create table dbos.retention_rules (
    application_name text primary key,
    keep_ms bigint not null,
    next_sweep_at bigint not null
);
comment on table dbos.retention_rules is
'How long finished workflows are kept. An empty name stands for every dbos_pg application.';

create index operation_outputs_child_idx
on dbos.operation_outputs (child_workflow_id)
where child_workflow_id is not null;

-- The tables that the official DBOS SDKs know as schema version 125. Over a database that one of
-- them has migrated, this adds only the comments, and the two indexes that the TypeScript SDK's
-- version 123 lacks. Times are milliseconds since the epoch.

do $$
declare
    v_version bigint;
begin
    if to_regclass('dbos.dbos_migrations') is not null then
        select max(migration.version) into v_version from dbos.dbos_migrations as migration;
    end if;

    -- "if not exists" would keep older tables as they are, and then call them version 125.
    if v_version < 123 or (v_version is null and to_regclass('dbos.workflow_status') is not null)
    then
        raise exception 'the official DBOS schema here is at version %, and dbos_pg needs 123',
            coalesce(v_version::text, 'unknown')
            using errcode = 'object_not_in_prerequisite_state',
                hint = 'Upgrade it first: run "dbos migrate" from the Python SDK 3.4.0 or later.';
    end if;
end;
$$;

create table if not exists dbos.workflow_status (
    workflow_uuid text primary key,
    status text,
    name text,
    class_name varchar(255),
    config_name varchar(255),
    authenticated_user text,
    assumed_role text,
    authenticated_roles text,
    application_name text,
    application_version text,
    executor_id text,
    application_id text,
    request text,
    inputs text,
    output text,
    error text,
    serialization text,
    created_at bigint not null default (extract(epoch from now()) * 1000.0)::bigint,
    updated_at bigint not null default (extract(epoch from now()) * 1000.0)::bigint,
    started_at_epoch_ms bigint,
    completed_at bigint,
    recovery_attempts bigint default 0,
    owner_xid text,
    creator_xid text,
    queue_name text,
    queue_partition_key text,
    deduplication_id text,
    priority integer not null default 0,
    workflow_timeout_ms bigint,
    workflow_deadline_epoch_ms bigint,
    delay_until_epoch_ms bigint,
    debounce_deadline_epoch_ms bigint,
    rate_limited boolean not null default false,
    is_debounced boolean not null default false,
    was_forked_from boolean not null default false,
    parent_workflow_id text,
    forked_from text,
    schedule_name text,
    attributes jsonb
);
comment on table dbos.workflow_status is
'One row a workflow: its status, owner, place in a queue and lineage.';

-- Official clients report any unique violation here as a duplicate, so add no other unique index.
create unique index if not exists uq_workflow_status_dedup_id
on dbos.workflow_status (queue_name, deduplication_id)
where deduplication_id is not null;

create index if not exists idx_workflow_status_in_flight_v2
on dbos.workflow_status (queue_name, status, priority, created_at)
include (application_name)
where status in ('ENQUEUED', 'PENDING');

create index if not exists idx_workflow_status_partition_dequeue_v3
on dbos.workflow_status (
    queue_name, status, queue_partition_key, priority, created_at, workflow_uuid
)
include (application_name)
where status in ('ENQUEUED', 'PENDING') and queue_partition_key is not null;

create index if not exists idx_workflow_status_deadline
on dbos.workflow_status (workflow_deadline_epoch_ms)
where status in ('ENQUEUED', 'PENDING', 'DELAYED') and workflow_deadline_epoch_ms is not null;

create index if not exists idx_workflow_status_delayed
on dbos.workflow_status (delay_until_epoch_ms)
where status = 'DELAYED';

create index if not exists idx_workflow_status_pending
on dbos.workflow_status (created_at)
where status = 'PENDING';

create index if not exists idx_workflow_status_rate_limited
on dbos.workflow_status (queue_name, started_at_epoch_ms)
where rate_limited = true;

create index if not exists idx_workflow_status_failed
on dbos.workflow_status (status, created_at)
where status in ('ERROR', 'CANCELLED', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED');

create index if not exists idx_workflow_status_completed_at
on dbos.workflow_status (completed_at)
where completed_at is not null;

create index if not exists idx_workflow_status_started_at
on dbos.workflow_status (started_at_epoch_ms)
where started_at_epoch_ms is not null;

create index if not exists idx_workflow_status_forked_from
on dbos.workflow_status (forked_from)
where forked_from is not null;

create index if not exists idx_workflow_status_parent_workflow_id
on dbos.workflow_status (parent_workflow_id)
where parent_workflow_id is not null;

create index if not exists idx_workflow_status_schedule_name
on dbos.workflow_status (schedule_name)
where schedule_name is not null;

create index if not exists idx_workflow_status_attributes
on dbos.workflow_status using gin (attributes)
where attributes is not null;

create index if not exists workflow_status_created_at_index
on dbos.workflow_status (created_at);

-- The next three tables have no foreign key, so whoever deletes a workflow deletes their rows too.
create table if not exists dbos.workflow_input (
    workflow_uuid text primary key,
    inputs text,
    retention_timestamp bigint not null default (extract(epoch from now()) * 1000.0)::bigint
);
comment on table dbos.workflow_input is 'The arguments of each workflow.';

create index if not exists idx_workflow_input_retention
on dbos.workflow_input (retention_timestamp);

create table if not exists dbos.workflow_output (
    workflow_uuid text primary key,
    output text,
    error text,
    retention_timestamp bigint not null default (extract(epoch from now()) * 1000.0)::bigint
);
comment on table dbos.workflow_output is 'The result or error of each finished workflow.';

create index if not exists idx_workflow_output_retention
on dbos.workflow_output (retention_timestamp);

create table if not exists dbos.operation_outputs (
    workflow_uuid text not null,
    function_id integer not null,
    function_name text not null default '',
    output text,
    error text,
    child_workflow_id text,
    started_at_epoch_ms bigint,
    completed_at_epoch_ms bigint,
    serialization text,
    application_name text,
    retention_timestamp bigint not null default (extract(epoch from now()) * 1000.0)::bigint,
    primary key (workflow_uuid, function_id)
);
comment on table dbos.operation_outputs is
'Checkpoints: the outcome of each step, which a replay reads instead of running the step.';

create index if not exists idx_operation_outputs_retention
on dbos.operation_outputs (retention_timestamp);

create index if not exists idx_operation_outputs_completed_at_function_name_v2
on dbos.operation_outputs (completed_at_epoch_ms, function_name)
include (application_name);

create table if not exists dbos.notifications (
    message_uuid text primary key default gen_random_uuid(),
    destination_uuid text not null
    references dbos.workflow_status (workflow_uuid) on update cascade on delete cascade,
    topic text,
    message text not null,
    created_at_epoch_ms bigint not null default (extract(epoch from now()) * 1000.0)::bigint,
    serialization text,
    consumed boolean not null default false,
    consumed_by_function_id integer
);
comment on table dbos.notifications is 'Messages sent to workflows. Received ones stay, marked.';

create index if not exists idx_workflow_topic
on dbos.notifications (destination_uuid, topic);

create table if not exists dbos.workflow_events (
    workflow_uuid text not null
    references dbos.workflow_status (workflow_uuid) on update cascade on delete cascade,
    key text not null,
    value text not null,
    serialization text,
    primary key (workflow_uuid, key)
);
comment on table dbos.workflow_events is 'The current value of each event that a workflow has set.';

create table if not exists dbos.workflow_events_history (
    workflow_uuid text not null
    references dbos.workflow_status (workflow_uuid) on update cascade on delete cascade,
    function_id integer not null,
    key text not null,
    value text not null,
    serialization text,
    primary key (workflow_uuid, function_id, key)
);
comment on table dbos.workflow_events_history is
'Every value that an event has had, by step, so that a fork or rewind can restore it.';

create table if not exists dbos.streams (
    workflow_uuid text not null
    references dbos.workflow_status (workflow_uuid) on update cascade on delete cascade,
    key text not null,
    value text not null,
    "offset" integer not null,
    function_id integer not null default 0,
    serialization text,
    primary key (workflow_uuid, key, "offset")
);
comment on table dbos.streams is 'The values that workflows stream, at gapless offsets from 0.';

create table if not exists dbos.queues (
    queue_id text primary key default gen_random_uuid()::text,
    name text not null unique,
    concurrency integer,
    worker_concurrency integer,
    rate_limit_max integer,
    rate_limit_period_sec double precision,
    partition_concurrency integer,
    partition_worker_concurrency integer,
    partition_rate_limit_max integer,
    partition_rate_limit_period_sec double precision,
    priority_enabled boolean not null default false,
    partition_queue boolean not null default false,
    polling_interval_sec double precision not null default 1.0,
    created_at bigint not null default (extract(epoch from now()) * 1000.0)::bigint,
    updated_at bigint not null default (extract(epoch from now()) * 1000.0)::bigint,
    application_name text
);
comment on table dbos.queues is 'Queues and their limits. Names are unique across applications.';

create table if not exists dbos.workflow_schedules (
    schedule_id text primary key,
    schedule_name text not null unique,
    workflow_name text not null,
    workflow_class_name text,
    schedule text not null,
    status text not null default 'ACTIVE',
    context text not null,
    last_fired_at text,
    automatic_backfill boolean not null default false,
    cron_timezone text,
    queue_name text,
    application_name text
);
comment on table dbos.workflow_schedules is 'Cron schedules, each of which enqueues a workflow.';

create table if not exists dbos.application_versions (
    version_id text primary key,
    version_name text not null unique,
    version_timestamp bigint not null default (extract(epoch from now()) * 1000.0)::bigint,
    created_at bigint not null default (extract(epoch from now()) * 1000.0)::bigint,
    application_name text
);
comment on table dbos.application_versions is
'The code versions of each application. The highest version_timestamp is the latest.';

create unique index if not exists uq_application_versions_owner_version
on dbos.application_versions (application_name, version_name)
where application_name is not null;

create unique index if not exists uq_application_versions_unclaimed_version
on dbos.application_versions (version_name)
where application_name is null;

create index if not exists idx_application_versions_timestamp
on dbos.application_versions (version_timestamp desc);

create index if not exists idx_application_versions_owner_timestamp
on dbos.application_versions (application_name, version_timestamp desc);

create table if not exists dbos.event_dispatch_kv (
    service_name text not null,
    workflow_fn_name text not null,
    key text not null,
    value text,
    update_seq numeric(38, 0),
    update_time numeric(38, 15),
    primary key (service_name, workflow_fn_name, key)
);
comment on table dbos.event_dispatch_kv is 'Part of the official schema. dbos_pg does not use it.';

create table if not exists dbos.dbos_migrations (
    version bigint primary key
);
comment on table dbos.dbos_migrations is
'The version of the official schema. At 125 or above, official SDKs leave the schema alone.';

insert into dbos.dbos_migrations (version)
select 125
where not exists (select 1 from dbos.dbos_migrations);

update dbos.dbos_migrations set version = 125
where version < 125;

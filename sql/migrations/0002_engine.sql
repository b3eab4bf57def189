-- What the official tables lack. Added columns are nullable, so that official writers need not
-- know of them.

create sequence dbos.arrival_seq;
-- Column defaults run under the role of whoever inserts, official clients included.
grant usage on sequence dbos.arrival_seq to public;

alter table dbos.workflow_status
add column arrival bigint,
add column wake_at bigint,
add column home_queue_name text,
add column end_reason text;
-- Set apart from `add column`, where a volatile default would rewrite the table.
alter table dbos.workflow_status alter column arrival set default nextval('dbos.arrival_seq');

comment on column dbos.workflow_status.arrival is 'Orders rows that share a created_at.';
comment on column dbos.workflow_status.wake_at is
'When a PENDING workflow with no owner may be claimed, in epoch milliseconds.';
comment on column dbos.workflow_status.home_queue_name is
'The queue that a cancelled or parked workflow returns to.';
comment on column dbos.workflow_status.end_reason is 'Why the workflow was cancelled or parked.';

create index workflow_status_queued_idx
on dbos.workflow_status (queue_name, priority, created_at, coalesce(arrival, 0))
where status = 'ENQUEUED';

-- Finds the rows of one function and version in a queue. The expression is that of dbos._strand.
create index workflow_status_queued_by_function_idx
on dbos.workflow_status (
    queue_name,
    hashtext(
        name || E'\x1f' || coalesce(class_name::text, '')
        || E'\x1f' || coalesce(config_name::text, '')
        || E'\x1f' || coalesce(application_version, '')
    ),
    priority,
    created_at,
    coalesce(arrival, 0)
)
where status = 'ENQUEUED';

-- One range for each function, version and queue. The expressions are those of dbos._lane and
-- dbos._waking_queue.
create index workflow_status_ownerless_idx
on dbos.workflow_status (
    coalesce(hashtext(
        application_name || E'\x1f' || application_version || E'\x1f'
        || (
            name || E'\x1f' || coalesce(class_name::text, '')
            || E'\x1f' || coalesce(config_name::text, '')
        )
    ), 0),
    coalesce(queue_name, '_dbos_internal_queue') collate "C",
    coalesce(wake_at, 0),
    arrival
)
where status = 'PENDING' and owner_xid is null and executor_id is null;

-- A token starts with its worker's id, so one range holds all that a worker owns.
create index workflow_status_owned_idx
on dbos.workflow_status (owner_xid collate "C")
where status = 'PENDING' and owner_xid is not null;

create index workflow_status_parked_deadline_idx
on dbos.workflow_status (workflow_deadline_epoch_ms)
where status = 'MAX_RECOVERY_ATTEMPTS_EXCEEDED' and workflow_deadline_epoch_ms is not null;

alter table dbos.operation_outputs
add column kind text,
add column attempts integer;

comment on column dbos.operation_outputs.kind is
'The kind of call that replay must find here: step, transaction, child or builtin.';
comment on column dbos.operation_outputs.attempts is 'Attempts made, if more than one.';

create table dbos.step_failures (
    workflow_uuid text not null references dbos.workflow_status on update cascade on delete cascade,
    function_id integer not null,
    function_name text not null,
    failures integer not null constraint step_failures_count_is_positive check (failures > 0),
    last_error text,
    retry_at bigint not null,
    primary key (workflow_uuid, function_id)
);
comment on table dbos.step_failures is 'Failed attempts of steps that will be tried again.';

create table dbos.workflow_types (
    name text not null,
    class_name text not null,
    config_name text not null,
    application_name text not null,
    primary key (name, class_name, config_name, application_name)
);
comment on table dbos.workflow_types is
'Every workflow that a worker has registered. An absent class or config name is empty here.';

create table dbos.worker_leases (
    worker_id text primary key constraint worker_id_has_no_colon check (worker_id !~ ':'),
    executor_id text not null,
    application_name text not null,
    application_version text not null,
    queue_names text[],
    sync_workflows text[] not null,
    async_workflows text[] not null,
    recovery_limits jsonb not null,
    host text,
    pid integer,
    connection_name text,
    started_at timestamptz not null,
    lease interval not null constraint lease_is_positive check (lease > interval '0'),
    renewed_at timestamptz not null,
    holds_lock boolean not null default false,
    disconnected_at timestamptz,
    is_dead boolean not null default false
);
comment on table dbos.worker_leases is 'One row a worker process: what it serves, and its lease.';

-- Unlogged, so that a crash or a promotion empties it.
create unlogged table dbos.server_epoch (
    server_started_at timestamptz primary key
);
comment on table dbos.server_epoch is
'Tells workers that the server has restarted or been promoted.';

-- Steps that run for long, their progress, and steps that run at most once.

create table dbos.long_attempts (
    workflow_uuid text not null,
    function_id integer not null,
    token text not null,
    attempt integer not null,
    worker_id text not null references dbos.worker_leases on delete cascade,
    function_name text not null,
    task text,
    started_at bigint not null,
    primary key (workflow_uuid, function_id, token, attempt)
);
create index long_attempts_worker_idx on dbos.long_attempts (worker_id);
comment on table dbos.long_attempts is
'Attempts of steps that their workers have seen running for a second. No replay reads them.';

create table dbos.step_progress (
    workflow_uuid text not null references dbos.workflow_status on update cascade on delete cascade,
    function_id integer not null,
    function_name text not null,
    task text,
    call_number integer,
    progress text not null,
    serialization text not null,
    stored_at bigint not null,
    token text not null,
    attempt integer not null,
    report_number bigint not null,
    after_step_id integer,
    after_started_at bigint,
    primary key (workflow_uuid, function_id)
);
comment on table dbos.step_progress is 'The last progress that each unrecorded step has reported.';

create table dbos.step_intents (
    workflow_uuid text not null references dbos.workflow_status on update cascade on delete cascade,
    function_id integer not null,
    function_name text not null,
    task text,
    call_number integer,
    token text,
    primary key (workflow_uuid, function_id)
);
comment on table dbos.step_intents is
'The at_most_once steps that have begun. A row outlasts the step''s record, for a retry to see.';

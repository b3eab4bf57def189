-- Keeps what retries and rewinds forget.

create table dbos.forgotten_records (
    workflow_uuid text not null references dbos.workflow_status on update cascade on delete cascade,
    round integer not null,
    entry integer not null,
    cause text not null constraint forgetting_cause_is_known check (cause in ('retry', 'rewind')),
    forgotten_at bigint not null,
    reason text,
    step_id integer,
    name text,
    kind text,
    task text,
    attempts integer,
    started_at bigint,
    completed_at bigint,
    output text,
    error text,
    serialization text,
    child_id text,
    primary key (workflow_uuid, round, entry)
);
comment on table dbos.forgotten_records is
'What each retry and rewind took from a workflow. It is for people: no replay reads it.';

-- Suspension, and order for messages and streams.

alter table dbos.workflow_status add column is_awaited boolean;
comment on column dbos.workflow_status.is_awaited is
'Another workflow may be waiting for this one, so its end leaves a signal.';

create table dbos.waits (
    wait_id bigint generated always as identity primary key,
    workflow_uuid text not null references dbos.workflow_status on update cascade on delete cascade,
    step_id integer not null,
    kind text not null constraint wait_kind_is_known check (
        kind in ('sleep', 'retry', 'message', 'event', 'stream', 'outcome', 'result')
    ),
    subject_id text,
    key text,
    stream_offset integer,
    awaits_all boolean not null,
    until_at bigint not null,
    constraint timers_have_no_subject check ((subject_id is null) = (kind in ('sleep', 'retry')))
);
comment on table dbos.waits is
'What wakes a suspended workflow. A row counts only while its workflow is PENDING with no owner.';

create index waits_workflow_idx on dbos.waits (workflow_uuid, step_id);
create index waits_subject_idx on dbos.waits (subject_id) where subject_id is not null;

create table dbos.cancelled_calls (
    workflow_uuid text not null references dbos.workflow_status on update cascade on delete cascade,
    function_id integer not null,
    next_function_id integer not null,
    owner_xid text,
    primary key (workflow_uuid, function_id)
);
comment on table dbos.cancelled_calls is
'Calls that a workflow''s body cancelled, and how far it had got. A replay holds them back.';

create table dbos.signals (
    signal_id bigint generated always as identity primary key,
    subject_id text,
    waiter_id text,
    constraint signal_names_one_workflow check (num_nonnulls(subject_id, waiter_id) = 1)
);
comment on table dbos.signals is
'Notes for workers to look again at the waits on a subject, or at those of a waiter.';

alter table dbos.notifications add column arrival bigint;
alter table dbos.notifications alter column arrival set default nextval('dbos.arrival_seq');
comment on column dbos.notifications.arrival is 'The order of sending.';

create index notifications_unread_idx
on dbos.notifications (
    destination_uuid, coalesce(topic, '__null__topic__'), arrival nulls first, created_at_epoch_ms
)
where not consumed;

alter table dbos.streams
add column attempt integer,
add column writer text,
add column write_number integer;

comment on column dbos.streams.attempt is 'Grows each time that the writing step starts over.';
comment on column dbos.streams.writer is 'The run and attempt of the step that wrote the value.';
comment on column dbos.streams.write_number is 'With writer, makes a write safe to repeat.';

create index streams_writer_idx
on dbos.streams (workflow_uuid, function_id, writer, write_number)
where writer is not null;

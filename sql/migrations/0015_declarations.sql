create table dbos.declared_queues (
    name text primary key references dbos.queues (name) on update cascade on delete cascade,
    version text,
    settings jsonb
);
comment on table dbos.declared_queues is 'The queues that launches store, and with what.';
comment on column dbos.declared_queues.version is
'The version that stores it while it is the latest. Null if any launch does.';
comment on column dbos.declared_queues.settings is 'Null if a launch only creates the queue.';

create table dbos.declared_schedules (
    name text primary key
    references dbos.workflow_schedules (schedule_name) on update cascade on delete cascade,
    version text,
    settings jsonb not null
);
comment on table dbos.declared_schedules is 'The schedules that launches store, and with what.';
comment on column dbos.declared_schedules.version is
'The version that stores it while it is the latest. Null if any launch does.';

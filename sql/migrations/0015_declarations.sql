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

-- Each gains a parameter.
drop function if exists dbos.register_queue(
    text, integer, integer, integer, interval, integer, integer, integer, interval, interval,
    text, text, text
);
drop function if exists dbos.create_schedule(
    text, text, text, text, text, text, json, boolean, text, text, text, boolean, text
);

create or replace view dbos.workers as
select
    worker.worker_id,
    worker.executor_id,
    worker.application_name as application,
    worker.application_version as version,
    dbos._is_latest(worker) as is_latest,
    dbos._is_alive(worker) as is_alive,
    (select count(*) from dbos._owned_by(worker.worker_id)) as running,
    worker.queue_names as queues,
    worker.host,
    worker.pid,
    worker.started_at,
    worker.renewed_at as last_seen_at,
    worker.lease
from dbos.worker_leases as worker;
comment on view dbos.workers is
'One row a worker process. `queues` is null if it serves all. Dead ones go once taken over.';

comment on column dbos.workers.worker_id is 'New for each launch.';
comment on column dbos.workers.executor_id is 'The name that its workflows show.';
comment on column dbos.workers.application is 'The application that it serves.';
comment on column dbos.workers.version is 'The version of its code.';
comment on column dbos.workers.is_latest is 'Whether it takes workflows that name no version.';
comment on column dbos.workers.is_alive is
'False once its lease has ended or its session has gone.';
comment on column dbos.workers.running is 'How many workflows it holds.';
comment on column dbos.workers.queues is 'The queues that it serves. Null is all.';
comment on column dbos.workers.host is 'The machine that it runs on.';
comment on column dbos.workers.pid is 'Its process id on that machine.';
comment on column dbos.workers.started_at is 'When it registered.';
comment on column dbos.workers.last_seen_at is 'Its last heartbeat.';
comment on column dbos.workers.lease is 'How long it may be silent before others take over.';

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

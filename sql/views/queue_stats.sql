-- Reads only unfinished rows, through their partial indexes.
create or replace view dbos.queue_stats as
with unfinished as (
    select
        workflow.queue_name,
        workflow.status,
        workflow.owner_xid,
        workflow.created_at
    from dbos.workflow_status as workflow
    where workflow.status in ('ENQUEUED', 'PENDING')
    union all
    select
        workflow.queue_name,
        workflow.status,
        workflow.owner_xid,
        workflow.created_at
    from dbos.workflow_status as workflow
    where workflow.status = 'DELAYED'
),

counted as (
    select
        queue_name as name,
        count(*) filter (where status = 'ENQUEUED') as enqueued,
        count(*) filter (where status = 'DELAYED') as delayed,
        count(*) filter (where status = 'PENDING' and owner_xid is not null) as running,
        count(*) filter (where status = 'PENDING' and owner_xid is null) as suspended,
        min(created_at) filter (where status = 'ENQUEUED') as oldest_at
    from unfinished
    group by queue_name
)

select
    coalesce(queue.name, counted.name) as name,
    queue.application_name as application,
    queue.name is not null as is_registered,
    coalesce(queue.is_paused, false) as is_paused,
    coalesce(counted.enqueued, 0) as enqueued,
    coalesce(counted.delayed, 0) as delayed,
    coalesce(counted.running, 0) as running,
    coalesce(counted.suspended, 0) as suspended,
    dbos._to_interval(dbos._now_ms()::numeric - counted.oldest_at) as oldest_wait,
    queue.concurrency,
    queue.worker_concurrency,
    queue.rate_limit_max as rate_limit,
    dbos._to_interval(queue.rate_limit_period_sec::numeric * 1000) as rate_period,
    queue.partition_concurrency,
    queue.partition_worker_concurrency,
    queue.partition_rate_limit_max as partition_rate_limit,
    dbos._to_interval(queue.partition_rate_limit_period_sec::numeric * 1000)
        as partition_rate_period,
    dbos._to_interval(queue.polling_interval_sec::numeric * 1000) as polling_interval
from dbos.queues as queue
full join counted on queue.name = counted.name;
comment on view dbos.queue_stats is
'Unfinished workflows and limits, by queue. The row with no name counts those on no queue.';

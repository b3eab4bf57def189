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
    dbos._to_interval(queue.polling_interval_sec::numeric * 1000) as polling_interval,
    coalesce(queue.is_strict, false) as is_strict
from dbos.queues as queue
full join counted on queue.name = counted.name;
comment on view dbos.queue_stats is
'Unfinished workflows and limits, by queue. The row with no name counts those on no queue.';

comment on column dbos.queue_stats.name is 'The queue. Null for workflows on no queue.';
comment on column dbos.queue_stats.application is 'The application that owns it.';
comment on column dbos.queue_stats.is_registered is 'False if only workflows name it.';
comment on column dbos.queue_stats.is_paused is 'A paused queue takes workflows, but starts none.';
comment on column dbos.queue_stats.enqueued is 'Workflows that wait to start.';
comment on column dbos.queue_stats.delayed is 'Workflows whose time has not come.';
comment on column dbos.queue_stats.running is 'Workflows that a worker holds.';
comment on column dbos.queue_stats.suspended is
'Started workflows that no worker holds. They keep their slots.';
comment on column dbos.queue_stats.oldest_wait is 'The age of the oldest enqueued workflow.';
comment on column dbos.queue_stats.concurrency is
'The most that may be running or suspended. Null is no limit, here and below.';
comment on column dbos.queue_stats.worker_concurrency is 'The most that one worker may run.';
comment on column dbos.queue_stats.rate_limit is 'The most that may start in any rate_period.';
comment on column dbos.queue_stats.rate_period is 'The window of rate_limit.';
comment on column dbos.queue_stats.partition_concurrency is
'As concurrency, for each partition key.';
comment on column dbos.queue_stats.partition_worker_concurrency is
'As worker_concurrency, for each partition key.';
comment on column dbos.queue_stats.partition_rate_limit is 'As rate_limit, for each partition key.';
comment on column dbos.queue_stats.partition_rate_period is 'The window of partition_rate_limit.';
comment on column dbos.queue_stats.polling_interval is
'How often workers look when nothing wakes them.';
comment on column dbos.queue_stats.is_strict is
'Whether it refuses unknown workflows, and arguments that do not fit.';

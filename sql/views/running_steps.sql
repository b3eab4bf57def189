create or replace view dbos.running_steps as
select
    noted.workflow_uuid as workflow_id,
    workflow.name as workflow_name,
    noted.function_id as step_id,
    noted.function_name as name,
    noted.task,
    noted.attempt,
    worker.worker_id,
    worker.executor_id,
    dbos._to_timestamp(noted.started_at) as started_at,
    dbos._to_interval((select dbos._now_ms()) - noted.started_at) as age,
    dbos._to_jsonb(stored.progress) as progress,
    dbos._to_timestamp(stored.stored_at) as progress_at,
    stored.serialization
from dbos.long_attempts as noted
inner join dbos.worker_leases as worker on noted.worker_id = worker.worker_id
inner join dbos.workflow_status as workflow on noted.workflow_uuid = workflow.workflow_uuid
left join dbos.step_progress as stored
    on noted.workflow_uuid = stored.workflow_uuid and noted.function_id = stored.function_id
-- A worker takes a second to say that an attempt has ended.
where
    dbos._is_held(workflow.status, workflow.owner_xid, noted.token)
    and dbos._is_alive(worker)
    and not dbos._is_recorded(noted.workflow_uuid, noted.function_id)
    and not exists (
        select from dbos.step_failures as failed
        where
            failed.workflow_uuid = noted.workflow_uuid and failed.function_id = noted.function_id
            and failed.failures >= noted.attempt
    );
comment on view dbos.running_steps is
'One row a step or transaction whose current attempt has run for over a second or two.';

comment on column dbos.running_steps.workflow_id is 'The workflow that called it.';
comment on column dbos.running_steps.workflow_name is 'The name of that workflow.';
comment on column dbos.running_steps.step_id is 'Its place among the workflow''s durable calls.';
comment on column dbos.running_steps.name is 'The name of the step function.';
comment on column dbos.running_steps.task is
'The task that called it, as a path such as 0.2. Null is the body''s own.';
comment on column dbos.running_steps.attempt is 'Which attempt this is, from 1.';
comment on column dbos.running_steps.worker_id is 'The worker that runs it, as in dbos.workers.';
comment on column dbos.running_steps.executor_id is 'The name of that worker.';
comment on column dbos.running_steps.started_at is 'When this attempt began.';
comment on column dbos.running_steps.age is 'How long this attempt has run.';
comment on column dbos.running_steps.progress is
'The last stored progress of any attempt. What is not JSON shows as a string.';
comment on column dbos.running_steps.progress_at is 'When that was stored.';
comment on column dbos.running_steps.serialization is 'The format of its stored progress.';

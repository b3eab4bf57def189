-- Payloads are subqueries, so that a query which does not ask for them does not read them.
create or replace view dbos.workflows as
select
    workflow.workflow_uuid as workflow_id,
    workflow.name,
    workflow.status,
    coalesce(workflow.queue_name, workflow.home_queue_name) as queue_name,
    dbos._to_timestamp(workflow.created_at) as created_at,
    dbos._to_timestamp(workflow.started_at_epoch_ms) as started_at,
    dbos._to_timestamp(workflow.completed_at) as completed_at,
    dbos._to_interval(
        workflow.completed_at::numeric - coalesce(workflow.started_at_epoch_ms, workflow.created_at)
    ) as duration,
    dbos._to_jsonb(coalesce(
        (
            select stored.inputs from dbos.workflow_input as stored
            where stored.workflow_uuid = workflow.workflow_uuid
        ),
        workflow.inputs
    )) as input,
    dbos._to_jsonb(coalesce(
        (
            select stored.output from dbos.workflow_output as stored
            where stored.workflow_uuid = workflow.workflow_uuid
        ),
        workflow.output
    )) as output,
    dbos._to_jsonb(coalesce(
        (
            select stored.error from dbos.workflow_output as stored
            where stored.workflow_uuid = workflow.workflow_uuid
        ),
        workflow.error
    )) as error,
    workflow.end_reason as reason,
    workflow.attributes,
    workflow.recovery_attempts as attempts,
    workflow.application_name as application,
    workflow.application_version as version,
    workflow.executor_id,
    workflow.class_name::text as class_name,
    workflow.config_name::text as config_name,
    nullif(workflow.priority, 0) as priority,
    workflow.queue_partition_key as partition_key,
    workflow.deduplication_id,
    dbos._to_timestamp(workflow.delay_until_epoch_ms) as delayed_until,
    dbos._to_interval(workflow.workflow_timeout_ms) as timeout,
    dbos._to_timestamp(workflow.workflow_deadline_epoch_ms) as deadline,
    -- Null for a wait with no timer, since some drivers cannot load infinity.
    nullif(dbos._to_timestamp((
        select
            case
                -- A look at an in-process lock is no timer of the workflow's.
                when bool_or(wait.kind = 'lock' and wait.until_at = workflow.wake_at)
                    then min(wait.until_at) filter (where wait.kind <> 'lock')
                else workflow.wake_at
            end
        from dbos.waits as wait
        where workflow.wake_at is not null and wait.workflow_uuid = workflow.workflow_uuid
    )), 'infinity') as wake_at,
    dbos._to_timestamp(workflow.updated_at) as updated_at,
    workflow.parent_workflow_id as parent_id,
    workflow.forked_from,
    workflow.schedule_name,
    workflow.serialization,
    coalesce(workflow.generation, 0) as generation,
    coalesce(workflow.context, '{}') as context
from dbos.workflow_status as workflow;
comment on view dbos.workflows is 'One row a workflow, with real timestamps and JSON payloads.';

comment on column dbos.workflows.workflow_id is
'Unique. Starting the same id again starts nothing.';
comment on column dbos.workflows.name is 'The name of the workflow function.';
comment on column dbos.workflows.status is
'ENQUEUED, DELAYED, PENDING, SUCCESS, ERROR, CANCELLED or MAX_RECOVERY_ATTEMPTS_EXCEEDED (parked).';
comment on column dbos.workflows.queue_name is
'Its queue, or the one that it returns to if resumed.';
comment on column dbos.workflows.created_at is 'When it was enqueued or started. Indexed.';
comment on column dbos.workflows.started_at is 'When it left its queue.';
comment on column dbos.workflows.completed_at is 'When it ended, was cancelled or was parked.';
comment on column dbos.workflows.duration is 'From its start to its end, waits included.';
comment on column dbos.workflows.input is
'Its positionalArgs and namedArgs. What is not JSON shows as a string.';
comment on column dbos.workflows.output is 'Its result, after SUCCESS.';
comment on column dbos.workflows.error is 'The name, message and data of its error, after ERROR.';
comment on column dbos.workflows.reason is 'Why it was cancelled or parked.';
comment on column dbos.workflows.attributes is 'The caller''s own labels. Indexed for @>.';
comment on column dbos.workflows.attempts is
'Its first run and its recoveries, since it was last resumed.';
comment on column dbos.workflows.application is 'The application that runs it. Null if any may.';
comment on column dbos.workflows.version is
'The code version that it needs. Null means the latest.';
comment on column dbos.workflows.executor_id is 'The executor that holds it, or that finished it.';
comment on column dbos.workflows.class_name is 'The class, if the function is a method.';
comment on column dbos.workflows.config_name is 'The instance, if the function is a method.';
comment on column dbos.workflows.priority is 'Lower starts sooner, and null before any.';
comment on column dbos.workflows.partition_key is 'Its partition of the queue.';
comment on column dbos.workflows.deduplication_id is 'Held on its queue until it stops.';
comment on column dbos.workflows.delayed_until is 'The earliest time that it may start.';
comment on column dbos.workflows.timeout is 'How long it may take once started.';
comment on column dbos.workflows.deadline is 'When it is cancelled if still unfinished.';
comment on column dbos.workflows.wake_at is
'When it goes on, if suspended. Null if it has no timer.';
comment on column dbos.workflows.updated_at is 'When its state last changed.';
comment on column dbos.workflows.parent_id is 'The workflow that started it.';
comment on column dbos.workflows.forked_from is 'The workflow that it is a fork of.';
comment on column dbos.workflows.schedule_name is 'The schedule that enqueued it.';
comment on column dbos.workflows.serialization is 'The format of its stored payloads.';
comment on column dbos.workflows.generation is 'How often it has continued as new.';
comment on column dbos.workflows.context is 'Its context variables by name, such as a tenant.';

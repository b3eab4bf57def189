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
    dbos._to_timestamp(workflow.wake_at) as wake_at,
    dbos._to_timestamp(workflow.updated_at) as updated_at,
    workflow.parent_workflow_id as parent_id,
    workflow.forked_from,
    workflow.schedule_name,
    workflow.serialization
from dbos.workflow_status as workflow;
comment on view dbos.workflows is 'One row a workflow, with real timestamps and JSON payloads.';

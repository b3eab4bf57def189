create or replace view dbos.steps as
select
    step.workflow_uuid as workflow_id,
    step.function_id as step_id,
    step.function_name as name,
    step.kind,
    dbos._to_timestamp(step.started_at_epoch_ms) as started_at,
    dbos._to_timestamp(step.completed_at_epoch_ms) as completed_at,
    dbos._to_interval(step.completed_at_epoch_ms::numeric - step.started_at_epoch_ms) as duration,
    coalesce(step.attempts, 1) as attempts,
    dbos._to_jsonb(step.output) as output,
    dbos._to_jsonb(step.error) as error,
    step.child_workflow_id as child_id,
    step.serialization
from dbos.operation_outputs as step;
comment on view dbos.steps is 'One row a recorded step, with real timestamps and JSON payloads.';

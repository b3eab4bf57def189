-- What a retry or a rewind forgets has still happened, so people can go on seeing it.

-- Copies these steps of a locked workflow, its outcome and, for a rewind, its unread messages.
create or replace function dbos._keep_forgotten(
    p_id text, p_cause text, p_step_ids integer[], p_reasons text[] default null
)
returns void
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
    v_round constant integer := (
        select coalesce(max(kept.round), 0) + 1 from dbos.forgotten_records as kept
        where kept.workflow_uuid = p_id
    );
    v_outcome_entry constant integer := coalesce(cardinality(p_step_ids), 0) + 1;
begin
    insert into dbos.forgotten_records (
        workflow_uuid, round, entry, cause, forgotten_at, reason, step_id, name, kind, task,
        attempts, started_at, completed_at, output, error, serialization, child_id
    )
    select
        p_id, v_round, given.entry, p_cause, v_now, given.reason, step.function_id,
        step.function_name,
        case when dbos._is_time_limit(step) then 'time_limit' else step.kind end,
        step.task, step.attempts, step.started_at_epoch_ms, step.completed_at_epoch_ms, step.output,
        step.error, step.serialization, step.child_workflow_id
    from unnest(p_step_ids, p_reasons) with ordinality as given (step_id, reason, entry)
    inner join dbos.operation_outputs as step
        on step.workflow_uuid = p_id and given.step_id = step.function_id;

    insert into dbos.forgotten_records (
        workflow_uuid, round, entry, cause, forgotten_at, name, kind, started_at, completed_at,
        output, error, serialization
    )
    select
        p_id, v_round, v_outcome_entry, p_cause, v_now, workflow.name, 'outcome',
        coalesce(workflow.started_at_epoch_ms, workflow.created_at), workflow.completed_at,
        ended.output, ended.error, ended.serialization
    from dbos.workflow_status as workflow
    cross join dbos.workflow_outcomes(array[p_id]) as ended
    where workflow.workflow_uuid = p_id;

    insert into dbos.forgotten_records (
        workflow_uuid, round, entry, cause, forgotten_at, name, kind, started_at, output,
        serialization
    )
    select
        p_id, v_round,
        v_outcome_entry + row_number() over (order by sent.arrival, sent.created_at_epoch_ms),
        p_cause, v_now, nullif(sent.topic, '__null__topic__'), 'message', sent.created_at_epoch_ms,
        sent.message, sent.serialization
    from dbos.notifications as sent
    where p_cause = 'rewind' and sent.destination_uuid = p_id and not sent.consumed;
end;
$$;

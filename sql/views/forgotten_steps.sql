create or replace view dbos.forgotten_steps as
select
    kept.workflow_uuid as workflow_id,
    kept.round,
    kept.entry,
    kept.cause,
    dbos._to_timestamp(kept.forgotten_at) as forgotten_at,
    kept.reason,
    kept.step_id,
    kept.name,
    kept.kind,
    kept.task,
    coalesce(kept.attempts, 1) as attempts,
    dbos._to_timestamp(kept.started_at) as started_at,
    -- Null for a timer that never ends, since some drivers cannot load infinity.
    nullif(dbos._to_timestamp(kept.completed_at), 'infinity') as completed_at,
    dbos._to_jsonb(kept.output) as output,
    dbos._to_jsonb(kept.error) as error,
    kept.child_id,
    kept.serialization,
    case
        when kept.kind = 'time_limit'
            then
                'the time limit of step ' || (kept.step_id - 1)::text || ': '
                || coalesce(dbos._say_span(kept.started_at, kept.completed_at), 'none')
        when kept.name = 'DBOS.sleep' and kept.step_id is not null
            then 'a timer of ' || dbos._say_span(kept.started_at, kept.completed_at)
    end as detail
from dbos.forgotten_records as kept;
comment on view dbos.forgotten_steps is
'The steps that retries and rewinds have forgotten, with the outcomes and messages that went too.';

comment on column dbos.forgotten_steps.workflow_id is 'The workflow that had it.';
comment on column dbos.forgotten_steps.round is
'Which of the workflow''s retries and rewinds forgot it, from 1.';
comment on column dbos.forgotten_steps.entry is 'Its place in that round, from 1.';
comment on column dbos.forgotten_steps.cause is 'Either retry or rewind.';
comment on column dbos.forgotten_steps.forgotten_at is 'When it was forgotten.';
comment on column dbos.forgotten_steps.reason is 'Why a retry forgot it, as explain_retry said.';
comment on column dbos.forgotten_steps.step_id is
'The id that it had. Null for an outcome or a message.';
comment on column dbos.forgotten_steps.name is
'The name of the step or the workflow, or the topic of the message.';
comment on column dbos.forgotten_steps.kind is
'As in dbos.steps, or the time_limit of a wait, the workflow''s outcome, or an unread message.';
comment on column dbos.forgotten_steps.task is 'The task that called it. Null is the body''s own.';
comment on column dbos.forgotten_steps.attempts is 'How many times it was tried.';
comment on column dbos.forgotten_steps.started_at is 'When it began, or was sent.';
comment on column dbos.forgotten_steps.completed_at is
'When it ended. For a timer, when it was due.';
comment on column dbos.forgotten_steps.output is 'Its result, or the message.';
comment on column dbos.forgotten_steps.error is 'Its error, if it failed.';
comment on column dbos.forgotten_steps.child_id is 'The workflow that it started or waited for.';
comment on column dbos.forgotten_steps.serialization is 'The format of its stored payloads.';
comment on column dbos.forgotten_steps.detail is 'For a timer, what it was in plain words.';

-- Raises: DB002.
create or replace function dbos.list_forgotten_steps(
    workflow_id text, with_payloads boolean default true
)
returns setof dbos.forgotten_steps
language plpgsql stable as $$
#variable_conflict use_variable
begin
    perform from dbos.workflow_status as workflow where workflow.workflow_uuid = workflow_id;
    if not found then
        perform dbos._not_found(workflow_id);
    end if;

    return query
    select
        step.workflow_id, step.round, step.entry, step.cause, step.forgotten_at, step.reason,
        step.step_id, step.name, step.kind, step.task, step.attempts, step.started_at,
        step.completed_at,
        case when with_payloads then step.output end, case when with_payloads then step.error end,
        step.child_id, step.serialization, step.detail
    from dbos.forgotten_steps as step
    where step.workflow_id = workflow_id
    order by step.round, step.entry;
end;
$$;
comment on function dbos.list_forgotten_steps is
'What retries and rewinds have taken from a workflow, oldest first.';

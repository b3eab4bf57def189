-- Steps whose writes commit with their checkpoint, in a transaction that the worker holds open.

-- The verdict is `done`, `fenced`, or `recorded` with the record that stands.
-- Locks: the workflow, waiting for it, and under an idle timeout so that a frozen worker lets go.
-- A lock timeout is for the step's own statements, and must not make this its outcome.
create or replace function dbos.open_step(step jsonb, out verdict text, out detail json)
language plpgsql set lock_timeout = 0 as $$
declare
    v_id constant text := step ->> 'workflow_id';
begin
    perform set_config('idle_in_transaction_session_timeout', '5s', true);

    verdict := dbos._fence(v_id, step ->> 'token');
    if verdict = 'busy' then
        perform dbos._lock_in_order(array[v_id]);
        verdict := dbos._fence(v_id, step ->> 'token');
    end if;
    if verdict = 'fenced' then
        return;
    end if;

    detail := dbos._recorded_step(v_id, (step ->> 'step_id')::integer);
    verdict := case when detail is null then 'done' else 'recorded' end;
    if verdict = 'done' then
        perform set_config('dbos.open_step', dbos._step_ticket(step), true);
    end if;
end;
$$;
comment on function dbos.open_step is
'Fences a step at the start of its transaction, for one that may cancel its own workflow.';

create or replace function dbos._step_ticket(p_step jsonb)
returns text
language sql stable as $$
    select concat_ws(
        ':', 'dbos', p_step ->> 'token', p_step ->> 'step_id', p_step ->> 'workflow_id'
    );
$$;

-- The caller must roll back unless the verdict is `done`, whose detail is the time of completion.
-- Locks: as open_step, which it calls unless this transaction already has.
create or replace function dbos.commit_step(step jsonb, out verdict text, out detail json)
language plpgsql as $$
begin
    if current_setting('dbos.open_step', true) = dbos._step_ticket(step) then
        verdict := 'done';
    else
        select opened.verdict, opened.detail into verdict, detail
        from dbos.open_step(step) as opened;
    end if;

    if verdict = 'done' then
        detail := dbos._record_step(
            step, step ->> 'output', step ->> 'error', step ->> 'serialization'
        ) -> 'completed_at';
    end if;
end;
$$;
comment on function dbos.commit_step is
'Records a step as the last statement of its transaction. Roll back unless the verdict is `done`.';

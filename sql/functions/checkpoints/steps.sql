-- Checkpoints. sql/README.md describes batches and their verdicts.

-- The answer to an item whose step id has a record, which may be its own or another call's.
create or replace function dbos._confirm_step(p_item jsonb, out verdict text, out detail json)
language plpgsql as $$
declare
    v_id constant text := p_item ->> 'workflow_id';
    v_step_id constant integer := (p_item ->> 'step_id')::integer;
begin
    select to_json(step.completed_at_epoch_ms) into detail
    from dbos.operation_outputs as step
    where step.workflow_uuid = v_id and step.function_id = v_step_id
        and step.function_name = p_item ->> 'name'
        and step.task is not distinct from p_item ->> 'task';

    if found then
        verdict := dbos._forget_failures(v_id, v_step_id);
    else
        verdict := 'taken';
        detail := dbos._recorded_step(v_id, v_step_id);
    end if;
end;
$$;

-- Safe to repeat. The detail of `done` is the stored time of completion.
-- Locks: each item's workflow, skipping the busy ones.
create or replace function dbos.checkpoint_steps(items jsonb)
returns table (item bigint, verdict text, detail json)
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
    v_steps dbos.step_record[];
    v_verdicts text[];
    v_have_leftovers boolean[];
    v_are_new boolean;
begin
    select
        array_agg(dbos._step_record(given.step, held.application_name, v_now))
            filter (where held.is_locked),
        array_agg(case
            when held.is_locked then 'done'
            else dbos._why_not_locked(given.step ->> 'workflow_id', given.step ->> 'token')
        end),
        array_agg((given.step ->> 'attempts')::integer > 1 or given.step ? 'has_progress')
    into v_steps, v_verdicts, v_have_leftovers
    from jsonb_array_elements(items) as given (step)
    left join lateral (
        select locked.application_name, true as is_locked
        from dbos._lock_held(given.step ->> 'workflow_id', given.step ->> 'token') as locked
    ) as held on true;

    v_are_new := dbos._insert_steps(v_steps, v_now) = cardinality(v_steps);

    item := 0;
    foreach verdict in array coalesce(v_verdicts, '{}') loop
        item := item + 1;
        if verdict <> 'done' then
            detail := null;
        elsif v_are_new and v_have_leftovers[item] is not true then
            detail := to_json(v_now);
        else
            select * into verdict, detail from dbos._confirm_step(items -> (item::integer - 1));
        end if;
        return next;
    end loop;
end;
$$;
comment on function dbos.checkpoint_steps is
'Records step outcomes. Each item has workflow_id, token, step_id, name, and output or error.';

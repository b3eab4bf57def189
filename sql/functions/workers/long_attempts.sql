-- What dbos.running_steps shows. It needs no fence, since the view checks each row's token.

-- Safe to repeat.
-- Locks: the worker, against its deletion only, and skipping it if busy. No workflow.
create or replace function dbos.note_attempts(items jsonb)
returns table (item bigint, verdict text, detail json)
language plpgsql as $$
declare
    v_item record;
begin
    for v_item in
        select given.*, split_part(given.token, ':', 1) as worker_id
        from rows from (jsonb_to_recordset(items) as (
            workflow_id text, token text, step_id integer, name text, task text, attempt integer,
            elapsed_ms bigint, has_ended boolean
        )) with ordinality as given
    loop
        item := v_item.ordinality;
        verdict := 'done';
        perform from dbos.worker_leases as worker
        where worker.worker_id = v_item.worker_id
        for key share skip locked;

        if not found then
            perform from dbos.worker_leases as worker where worker.worker_id = v_item.worker_id;
            verdict := case when found then 'busy' else 'fenced' end;
        elsif v_item.has_ended then
            delete from dbos.long_attempts as noted
            where noted.workflow_uuid = v_item.workflow_id and noted.function_id = v_item.step_id
                and noted.token = v_item.token and noted.attempt = coalesce(v_item.attempt, 1);
        else
            insert into dbos.long_attempts (
                workflow_uuid, function_id, token, attempt, worker_id, function_name, task,
                started_at
            )
            values (
                dbos._required('workflow_id', v_item.workflow_id),
                dbos._required('step_id', v_item.step_id), v_item.token,
                coalesce(v_item.attempt, 1), v_item.worker_id, dbos._checked_step_name(v_item.name),
                v_item.task, dbos._now_ms() - coalesce(v_item.elapsed_ms, 0)
            )
            on conflict do nothing;
        end if;
        return next;
    end loop;
end;
$$;
comment on function dbos.note_attempts is
'Puts attempts of steps in running_steps, or with `has_ended` takes them out.';

-- A sentence for explain_workflow. Null if no step has run for long enough to show.
create or replace function dbos._say_running_steps(p_id text)
returns text
language plpgsql as $$
begin
    return ' It is in ' || dbos._say_list(array(
        select concat(
            dbos._say_step(p_id, p_id, step.step_id, step.name, step.task),
            format(
                ', whose attempt %s has run for %s', step.attempt,
                dbos._say_span(dbos._to_instant(step.started_at), dbos._now_ms())
            ),
            ', with progress ' || case
                when step.serialization = 'portable_json' then left(step.progress::text, 200)
            end
        )
        from dbos.running_steps as step
        where step.workflow_id = p_id
        order by step.step_id
    )) || '.';
end;
$$;

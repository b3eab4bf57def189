-- A call that waits has no record yet. Its wait shows a replay that the call was made, and on what.

-- An array of step id, kind, subject and key for each call of a suspended workflow, or null.
create or replace function dbos._current_waits(p_id text)
returns jsonb
language plpgsql stable as $$
begin
    return (
        select jsonb_agg(jsonb_build_array(call.step_id, call.kind, call.subject_id, call.key))
        from (
            select distinct on (wait.step_id) wait.*
            from dbos.waits as wait
            inner join dbos.workflow_status as workflow using (workflow_uuid)
            where wait.workflow_uuid = p_id and wait.subject_id is not null
                -- An official client's rewind leaves the waits.
                and workflow.status <> 'ENQUEUED'
            -- A stream's reader also waits for its writer's end.
            order by wait.step_id, wait.kind = 'outcome'
        ) as call
    );
end;
$$;

-- Deletes the waits of locked workflows that are about to be claimed or put back on a queue, and
-- keeps a note of them.
create or replace function dbos._end_waits(p_ids text[])
returns void
language plpgsql as $$
declare
    v_waiters constant text[] := array(
        select distinct wait.workflow_uuid from dbos.waits as wait
        where wait.workflow_uuid = any(p_ids)
    );
begin
    if cardinality(v_waiters) = 0 then
        return;
    end if;

    insert into dbos.last_waits (workflow_uuid, waits, last_step_id, last_step_completed_at)
    select waiter.id, ended.waits, last_step.function_id, last_step.completed_at_epoch_ms
    from unnest(v_waiters) as waiter (id)
    cross join lateral dbos._current_waits(waiter.id) as ended (waits)
    left join lateral (
        select step.function_id, step.completed_at_epoch_ms
        from dbos.operation_outputs as step
        where step.workflow_uuid = waiter.id
        order by step.function_id desc
        limit 1
    ) as last_step on true
    where ended.waits is not null
    on conflict (workflow_uuid) do update
    set waits = excluded.waits,
        last_step_id = excluded.last_step_id,
        last_step_completed_at = excluded.last_step_completed_at;

    delete from dbos.waits as wait where wait.workflow_uuid = any(v_waiters);
end;
$$;

create or replace function dbos._last_waits(p_id text)
returns jsonb
language plpgsql stable as $$
begin
    return coalesce(dbos._current_waits(p_id), (
        select kept.waits
        from dbos.last_waits as kept
        -- An official client's rewind deletes records, and leaves the note.
        where kept.workflow_uuid = p_id and (kept.last_step_id is null or exists (
            select from dbos.operation_outputs as step
            where step.workflow_uuid = p_id and step.function_id = kept.last_step_id
                and step.completed_at_epoch_ms is not distinct from kept.last_step_completed_at
        ))
    ));
end;
$$;

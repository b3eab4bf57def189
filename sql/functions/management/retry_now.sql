-- Cutting short the back-off of steps that will be tried again.

-- The steps of an unfinished workflow that wait for their next attempt.
create or replace function dbos._steps_backing_off(p_row dbos.workflow_status)
returns integer[]
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
    v_is_suspended constant boolean := dbos._is_suspended(p_row);
begin
    return array(
        select failed.function_id from dbos.step_failures as failed
        where failed.workflow_uuid = p_row.workflow_uuid and failed.retry_at > v_now
            and dbos._is_active(p_row.status)
            -- A step that the body has cancelled leaves its failures behind.
            and (not v_is_suspended or exists (
                select from dbos.waits as wait
                where wait.workflow_uuid = failed.workflow_uuid
                    and wait.step_id = failed.function_id and wait.kind = 'retry'
            ))
        order by failed.function_id
    );
end;
$$;

-- A suspect is asleep too, but waits for nothing.
create or replace function dbos._is_suspended(p_row dbos.workflow_status)
returns boolean
language plpgsql as $$
begin
    return dbos._is_asleep(p_row, dbos._now_ms()) is true and exists (
        select from dbos.waits as wait where wait.workflow_uuid = p_row.workflow_uuid
    );
end;
$$;

-- The workflow is locked. It keeps its owner, its slot and its counts.
create or replace function dbos._end_back_off(p_row dbos.workflow_status, p_step_ids integer[])
returns void
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
begin
    update dbos.step_failures as failed set retry_at = v_now
    where failed.workflow_uuid = p_row.workflow_uuid and failed.function_id = any(p_step_ids);

    if dbos._is_suspended(p_row) then
        update dbos.waits as wait set until_at = v_now
        where wait.workflow_uuid = p_row.workflow_uuid and wait.kind = 'retry';
        update dbos.workflow_status as workflow set wake_at = v_now, updated_at = v_now
        where workflow.workflow_uuid = p_row.workflow_uuid;
        perform dbos._wake_workers();
    elsif p_row.owner_xid is not null and dbos._may_notify() then
        -- Workers of every release take this to mean that their timers are wrong.
        perform pg_notify('dbos_pg_control', 'clock');
    end if;
end;
$$;

-- Locks: the workflows.
create or replace function dbos.retry_workflows_now(workflow_ids text[])
returns table (workflow_id text, outcome text)
language plpgsql as $$
declare
    v_locked constant text[] := dbos._lock_workflows(workflow_ids);
    v_given record;
    v_step_ids integer[];
begin
    for v_given in select given.* from dbos._rows_of(workflow_ids, v_locked) as given loop
        workflow_id := v_given.id;
        v_step_ids := dbos._steps_backing_off(v_given.found_row);
        outcome := case
            when (v_given.found_row).workflow_uuid is null then 'not_found'
            when cardinality(v_step_ids) = 0 then 'not_backing_off'
            else 'retried'
        end;
        if outcome = 'retried' then
            perform dbos._end_back_off(v_given.found_row, v_step_ids);
            perform dbos._audit('retry_now', 'workflow', array[workflow_id]);
        end if;
        return next;
    end loop;
end;
$$;
comment on function dbos.retry_workflows_now is
'Ends the back-off of these workflows'' steps: `retried`, `not_backing_off`, `not_found`.';

create or replace function dbos.retry_now(workflow_id text)
returns text
language plpgsql as $$
#variable_conflict use_variable
begin
    return dbos._found(workflow_id, (
        select done.outcome from dbos.retry_workflows_now(array[workflow_id]) as done
    ));
end;
$$;
comment on function dbos.retry_now is
'Has steps that back off make their next attempt at once. Returns `retried` or `not_backing_off`.';

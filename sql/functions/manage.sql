-- What operators do to workflows. These wait for locks, unlike the worker's functions.

-- Raises: DB002.
create or replace function dbos._lock_workflow(p_id text)
returns dbos.workflow_status
language plpgsql as $$
declare
    v_row dbos.workflow_status;
begin
    select workflow.* into v_row
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id
    for no key update;

    if not found then
        perform dbos._not_found(p_id);
    end if;
    return v_row;
end;
$$;

-- Locks: the workflow. Raises: DB002.
create or replace function dbos.cancel_workflow(workflow_id text)
returns text
language plpgsql as $$
begin
    if (dbos._lock_workflow(workflow_id)).status in ('SUCCESS', 'ERROR', 'CANCELLED') then
        return 'already_finished';
    end if;
    perform dbos._halt(array[workflow_id], 'CANCELLED', null);
    return 'cancelled';
end;
$$;
comment on function dbos.cancel_workflow is
'Cancels a workflow. Returns `cancelled`, or `already_finished`.';

-- Locks: the workflow. Raises: DB002, 22023.
create or replace function dbos.resume_workflow(workflow_id text, queue_name text default null)
returns text
language plpgsql as $$
#variable_conflict use_variable
declare
    v_row dbos.workflow_status := dbos._lock_workflow(workflow_id);
begin
    if v_row.status in ('SUCCESS', 'ERROR') then
        return 'already_finished';
    end if;

    v_row.queue_name := coalesce(
        dbos._checked_name('queue_name', queue_name), v_row.queue_name, v_row.home_queue_name,
        dbos._internal_queue()
    );
    update dbos.workflow_status as workflow
    set status = 'ENQUEUED',
        queue_name = v_row.queue_name,
        home_queue_name = v_row.queue_name,
        application_name = dbos._route(v_row),
        recovery_attempts = 0,
        owner_xid = null,
        workflow_deadline_epoch_ms = null,
        deduplication_id = null,
        started_at_epoch_ms = null,
        completed_at = null,
        wake_at = null,
        end_reason = null,
        updated_at = dbos._now_ms()
    where workflow.workflow_uuid = workflow_id;

    if v_row.owner_xid is not null then
        perform dbos._alert_owners();
    end if;
    perform dbos._wake_workers();
    return 'resumed';
end;
$$;
comment on function dbos.resume_workflow is
'Puts a workflow back on its queue, to go on from its last step. Returns `resumed` if it did.';

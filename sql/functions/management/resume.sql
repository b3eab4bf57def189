-- The row as it would be back on a queue: the given one, or else its former one. Raises: 22023.
create or replace function dbos._placed(
    p_row dbos.workflow_status, p_queue_name text, p_partition_key text, p_version text
)
returns dbos.workflow_status
language plpgsql as $$
begin
    p_row.queue_name := coalesce(
        dbos._checked_name('queue_name', p_queue_name), p_row.queue_name, p_row.home_queue_name,
        dbos._internal_queue()
    );
    p_row.queue_partition_key :=
        coalesce(dbos._checked_name('partition_key', p_partition_key), p_row.queue_partition_key);
    p_row.application_version :=
        coalesce(dbos._checked_name('version', p_version), p_row.application_version);
    p_row.application_name := dbos._route(p_row);
    return p_row;
end;
$$;

-- Puts a locked workflow where p_row says, to go on from its recorded steps.
create or replace function dbos._requeue(p_row dbos.workflow_status)
returns void
language plpgsql as $$
begin
    perform dbos._end_waits(array[p_row.workflow_uuid]);
    perform dbos._keep_workflow_ends(array[p_row.workflow_uuid]);

    update dbos.workflow_status as workflow
    set status = 'ENQUEUED',
        queue_name = p_row.queue_name,
        home_queue_name = p_row.queue_name,
        queue_partition_key = p_row.queue_partition_key,
        application_name = p_row.application_name,
        application_version = p_row.application_version,
        recovery_attempts = 0,
        excused_attempts = null,
        owner_xid = null,
        -- A cancel that was requested stands until the workflow has ended.
        cancel_state =
            case when not dbos._has_ended(workflow.status) then workflow.cancel_state end,
        cancels_children =
            case when not dbos._has_ended(workflow.status) then workflow.cancels_children end,
        workflow_deadline_epoch_ms = case
            when workflow.cancel_state is not null and not dbos._has_ended(workflow.status)
                then workflow.workflow_deadline_epoch_ms
        end,
        deduplication_id = case
            when dbos._is_active(workflow.status) and not workflow.is_debounced
                and workflow.queue_name = p_row.queue_name and p_row.queue_partition_key is null
            then workflow.deduplication_id
        end,
        started_at_epoch_ms = null,
        completed_at = null,
        wake_at = null,
        end_reason = null,
        output = null,
        error = null,
        updated_at = dbos._now_ms()
    where workflow.workflow_uuid = p_row.workflow_uuid;

    delete from dbos.suspects as suspect where suspect.workflow_uuid = p_row.workflow_uuid;

    if p_row.owner_xid is not null then
        perform dbos._alert_owners();
    end if;
    perform dbos._wake_workers();
end;
$$;

-- Says what a resume is about to do to p_row, or leave undone. p_to is where it goes.
-- Raises: 22023.
create or replace function dbos._warn_of_resume(
    p_row dbos.workflow_status, p_to dbos.workflow_status
)
returns void
language plpgsql as $$
declare
    v_id constant text := p_row.workflow_uuid;
begin
    if not dbos._is_active(p_row.status) then
        perform dbos._warn_if_forked(p_row, 'a resume');
    elsif p_row.status = 'PENDING' and p_row.owner_xid is not null then
        perform dbos._warn_or_refuse(v_id, '01DC2', '22023', format(
            'workflow %L is running, so a resume starts any step that is under way a second time. '
            'The option "only_stopped" takes only a cancelled or parked workflow',
            v_id
        ));
    elsif (p_row.status = 'ENQUEUED' or dbos._is_suspended(p_row))
        and p_to.queue_name = dbos._waking_queue(p_row.queue_name)
        and p_to.queue_partition_key is not distinct from p_row.queue_partition_key
        and p_row.workflow_deadline_epoch_ms is null
    then
        perform dbos._warn_about(v_id, '01DC1', format(
            'workflow %L has not stopped, so after a resume it waits as before', v_id
        ));
    end if;
end;
$$;

create or replace function dbos._warn_of_back_off(p_row dbos.workflow_status)
returns void
language plpgsql as $$
declare
    v_step_id constant integer := (dbos._steps_backing_off(p_row))[1];
begin
    if v_step_id is not null then
        perform dbos._warn_about(p_row.workflow_uuid, '01DC4', format(
            'step %s of workflow %L is backing off, which a resume does not end. '
            'retry_now does, or "dbos-pg workflow retry-now"',
            v_step_id, p_row.workflow_uuid
        ));
    end if;
end;
$$;

-- Locks: the workflows and, with `children`, their descendants. Raises: 22023.
create or replace function dbos.resume_workflows(
    workflow_ids text[],
    queue_name text default null,
    partition_key text default null,
    only_stopped boolean default false,
    children boolean default false
)
returns table (workflow_id text, outcome text)
language plpgsql as $$
declare
    v_locked constant text[] := dbos._lock_workflows(workflow_ids, children);
    v_given record;
    v_row dbos.workflow_status;
    v_to dbos.workflow_status;
    v_heads text[] := '{}';
    v_resumed text[] := '{}';
    v_descendants text[];
begin
    for v_given in select given.* from dbos._rows_of(workflow_ids, v_locked) as given loop
        workflow_id := v_given.id;
        v_row := v_given.found_row;
        outcome := case
            when v_row.workflow_uuid is null then 'not_found'
            when only_stopped and dbos._is_active(v_row.status) then 'not_stopped'
            when v_row.status not in ('SUCCESS', 'ERROR') then 'resumed'
            when only_stopped or children is not true then 'already_finished'
            when dbos._only_lost_children(v_row) then 'resumed'
            else 'already_finished'
        end;

        if outcome = 'resumed' then
            v_to := dbos._placed(v_row, queue_name, partition_key, null);
            perform dbos._warn_of_resume(v_row, v_to), dbos._warn_of_clean_up(v_row);
            perform dbos._retry(v_to);
            v_resumed := v_resumed || workflow_id;
            v_row.status := 'ENQUEUED';
        end if;
        perform dbos._warn_of_back_off(v_row), dbos._warn_of_fatal_cancellations(v_row);
        if outcome = 'resumed' or outcome = 'already_finished' and only_stopped is not true then
            v_heads := v_heads || workflow_id;
        end if;
        return next;
    end loop;

    if children then
        v_descendants := dbos._resume_descendants(v_heads, array_remove(workflow_ids, null));
        return query select unnest(v_descendants), 'resumed';
    end if;
    perform dbos._audit(
        'resume', 'workflow', v_resumed, dbos._placement(queue_name, partition_key, null)
    );
    perform dbos._audit('resume', 'workflow', v_descendants);
    -- Last, since a child may have been named after its parent.
    perform dbos._warn_of_children_left(resumed.id)
    from unnest(v_resumed || v_descendants) as resumed (id);
end;
$$;
comment on function dbos.resume_workflows is
'Puts workflows back on their queues: `resumed`, `not_stopped`, `already_finished`, `not_found`.';

create or replace function dbos.resume_workflow(
    workflow_id text,
    queue_name text default null,
    partition_key text default null,
    only_stopped boolean default false,
    children boolean default false
)
returns text
language plpgsql as $$
#variable_conflict use_variable
begin
    return dbos._found(workflow_id, (
        select done.outcome
        from dbos.resume_workflows(
            array[workflow_id], queue_name, partition_key, only_stopped, children
        ) as done
        limit 1
    ));
end;
$$;
comment on function dbos.resume_workflow is
'Puts a workflow back on its queue, to go on from its last step. Returns `resumed` if it did.';

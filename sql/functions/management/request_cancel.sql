-- A cancel that lets the body clean up. The end of the grace is the workflow's deadline.

create or replace function dbos._is_cancel_unheard(p_state text)
returns boolean
language sql immutable as $$
    select coalesce(p_state <> 'heard', false);
$$;

-- For a workflow with no step under way. Otherwise a step that a crash cut off runs again before
-- the body hears of the cancel, since the body must know whether there is anything to undo.
create or replace function dbos._at_rest(p_state text)
returns text
language sql immutable as $$
    select case p_state when 'requested' then 'requested_at_rest' else p_state end;
$$;

create or replace function dbos._grace_reason(p_state text)
returns text
language sql immutable as $$
    select case
        when p_state = 'heard' then 'its grace ended before it had cleaned up'
        when p_state is not null then 'its grace ended before it could begin to clean up'
    end;
$$;

-- Records the place at which the body of a locked workflow hears of its cancel.
create or replace function dbos._hear_cancel(p_item jsonb)
returns json
language plpgsql as $$
begin
    update dbos.workflow_status as workflow set cancel_state = 'heard'
    where workflow.workflow_uuid = p_item ->> 'workflow_id' and workflow.cancel_state is not null;
    return dbos._record_step(p_item, p_item ->> 'interrupted_step_id');
end;
$$;

-- Null unless its history has the place at which its body heard of a cancel.
create or replace function dbos._heard_cancel_at(p_id text)
returns integer
language sql stable as $$
    select step.function_id from dbos.operation_outputs as step
    where step.workflow_uuid = p_id and step.function_name = 'DBOS.cancelRequested'
    limit 1;
$$;

-- Asks locked, unfinished workflows to stop by p_until. A second request can only shorten that.
create or replace function dbos._request_cancel(p_ids text[], p_until bigint, p_children boolean)
returns void
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
begin
    update dbos.workflow_status as workflow
    set cancel_state = coalesce(workflow.cancel_state, case
            -- It was resumed or forked in its clean-up, and a body hears only once.
            when dbos._heard_cancel_at(workflow.workflow_uuid) is not null then 'heard'
            when workflow.began_at is null and workflow.recovery_attempts = 0
                or workflow.status = 'PENDING' and exists (
                    select from dbos.waits as wait where wait.workflow_uuid = workflow.workflow_uuid
                )
                then 'requested_at_rest'
            else 'requested'
        end),
        cancels_children = workflow.cancels_children or p_children,
        workflow_deadline_epoch_ms = least(workflow.workflow_deadline_epoch_ms, p_until),
        -- A worker of an earlier format would go on as if nothing had been asked.
        log_format = greatest(workflow.log_format, 3),
        wake_at = case
            when dbos._is_suspended(workflow) then least(workflow.wake_at, v_now)
            else workflow.wake_at
        end,
        -- At once, or a debounce could give its input to a workflow that will not do the work.
        status = case workflow.status when 'DELAYED' then 'ENQUEUED' else workflow.status end,
        deduplication_id = case when not workflow.is_debounced then workflow.deduplication_id end,
        delay_until_epoch_ms = case
            when workflow.status = 'DELAYED' then least(workflow.delay_until_epoch_ms, v_now)
            else workflow.delay_until_epoch_ms
        end,
        updated_at = v_now
    where workflow.workflow_uuid = any(p_ids);

    if found then
        perform dbos._alert_owners(), dbos._wake_workers();
    end if;
end;
$$;

-- A cancel with `children` also takes those that are started before their parent hears of it.
create or replace function dbos._pass_on_cancel(p_parent dbos.workflow_status, p_ids text[])
returns void
language plpgsql as $$
begin
    perform dbos._request_cancel(
        array(
            select child.workflow_uuid from dbos.workflow_status as child
            where child.workflow_uuid = any(p_ids) and child.cancel_state is null
                and child.parent_workflow_id || '' = p_parent.workflow_uuid
                and not dbos._has_ended(child.status)
            for no key update skip locked
        ),
        p_parent.workflow_deadline_epoch_ms, true
    );
end;
$$;

-- Safe to repeat.
-- Locks: the workflows and, with `children`, their descendants. Raises: 22023.
create or replace function dbos.request_cancels(
    workflow_ids text[], grace interval, children boolean default false
)
returns table (workflow_id text, outcome text)
language plpgsql as $$
declare
    v_grace_ms constant bigint :=
        dbos._checked_duration('grace', dbos._to_ms(dbos._required('grace', grace)));
    v_locked text[];
    v_given record;
    v_ids text[] := '{}';
begin
    if v_grace_ms = 0 then
        return query select * from dbos.cancel_workflows(workflow_ids, children);
        return;
    end if;

    v_locked := dbos._lock_workflows(workflow_ids, children);
    for v_given in select given.* from dbos._rows_of(workflow_ids || v_locked, v_locked) as given
    loop
        workflow_id := v_given.id;
        outcome := case
            when (v_given.found_row).workflow_uuid is null then 'not_found'
            when dbos._has_ended((v_given.found_row).status) then 'already_finished'
            else 'requested'
        end;
        if outcome = 'requested' then
            v_ids := v_ids || workflow_id;
        end if;
        if (v_given.found_row).status = 'MAX_RECOVERY_ATTEMPTS_EXCEEDED' then
            perform dbos._warn_about(workflow_id, '01DC6', format(
                'workflow %L is parked, so it cleans up only if it is resumed within the grace',
                workflow_id
            ));
        end if;
        return next;
    end loop;
    perform dbos._request_cancel(v_ids, dbos._after(dbos._now_ms(), v_grace_ms), children);
    perform dbos._audit(
        'cancel', 'workflow', v_ids, jsonb_build_object('grace', dbos._in_words(v_grace_ms))
    );
end;
$$;
comment on function dbos.request_cancels is
'Has workflows clean up and stop within a grace: `requested`, `already_finished`, `not_found`.';

create or replace function dbos.request_cancel(
    workflow_id text, grace interval, children boolean default false
)
returns text
language plpgsql as $$
#variable_conflict use_variable
begin
    return dbos._found(workflow_id, (
        select done.outcome from dbos.request_cancels(array[workflow_id], grace, children) as done
        limit 1
    ));
end;
$$;
comment on function dbos.request_cancel is
'Raises CancelRequested in a workflow, and cancels it when that leaves it or the grace ends.';

create or replace function dbos._warn_of_clean_up(p_row dbos.workflow_status)
returns void
language plpgsql as $$
begin
    if p_row.status = 'CANCELLED' and p_row.cancel_state = 'heard' then
        perform dbos._warn_about(p_row.workflow_uuid, '01DC7', format(
            'workflow %L has heard of its cancel, so a resume only finishes its clean-up. '
            'To do its work after all, fork it from before the steps that it has undone',
            p_row.workflow_uuid
        ));
    end if;
end;
$$;

create or replace function dbos._explain_cancel(p_row dbos.workflow_status)
returns table (reason text, detail text, hint text)
language sql stable as $$
    select
        'cancel_requested',
        format(
            'It was asked to cancel, and %s. Its grace ends at %s.',
            case p_row.cancel_state when 'heard' then 'is cleaning up' else 'has yet to hear' end,
            dbos._say_time(p_row.workflow_deadline_epoch_ms)
        ),
        null
    where p_row.cancel_state is not null;
$$;

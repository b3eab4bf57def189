-- Running a finished workflow again, under its own id, from a given step.

create or replace function dbos._checked_step(p_step integer)
returns integer
language plpgsql as $$
begin
    if dbos._required('start_step', p_step) < 0 then
        perform dbos._refuse('start_step must not be negative');
    end if;
    return p_step;
end;
$$;

-- Sets these events of a workflow to the last values in its history.
create or replace function dbos._rebuild_events(p_id text, p_keys text[])
returns void
language plpgsql as $$
begin
    delete from dbos.workflow_events as event
    where event.workflow_uuid = p_id and event.key = any(p_keys);

    insert into dbos.workflow_events (workflow_uuid, key, value, serialization)
    select distinct on (past.key) p_id, past.key, past.value, past.serialization
    from dbos.workflow_events_history as past
    where past.workflow_uuid = p_id and past.key = any(p_keys)
    order by past.key, past.function_id desc;
end;
$$;

-- Forgets a locked workflow's outcome and frontier, its steps from p_from on, and the steps
-- p_also. What they wrote to streams stays.
create or replace function dbos._forget_steps(p_id text, p_from integer, p_also integer[])
returns void
language plpgsql as $$
declare
    v_keys text[];
begin
    delete from dbos.workflow_output as stored where stored.workflow_uuid = p_id;
    delete from dbos.log_frontiers as frontier where frontier.workflow_uuid = p_id;
    delete from dbos.waits as wait where wait.workflow_uuid = p_id;
    delete from dbos.last_waits as kept where kept.workflow_uuid = p_id;

    perform dbos._keep_step_ends(array[p_id], p_from, p_also);
    delete from dbos.operation_outputs as step
    where step.workflow_uuid = p_id
        and (step.function_id >= p_from or step.function_id = any(p_also));

    delete from dbos.step_failures as failed
    where failed.workflow_uuid = p_id
        and (failed.function_id >= p_from or failed.function_id = any(p_also));

    delete from dbos.step_progress as stored
    where stored.workflow_uuid = p_id
        and (stored.function_id >= p_from or stored.function_id = any(p_also));

    delete from dbos.step_intents as intent
    where intent.workflow_uuid = p_id
        and (intent.function_id >= p_from or intent.function_id = any(p_also));

    update dbos.requests as request set reply_step_id = null
    where request.workflow_uuid = p_id and request.received_step_id is not null
        and (request.reply_step_id >= p_from or request.reply_step_id = any(p_also));

    delete from dbos.cancelled_calls as cancelled
    where cancelled.workflow_uuid = p_id and cancelled.next_function_id > p_from;

    delete from dbos.streams as entry
    where entry.workflow_uuid = p_id and entry.function_id >= p_from
        and entry.value = dbos._close_marker();

    with forgotten as (
        delete from dbos.workflow_events_history as past
        where past.workflow_uuid = p_id
            and (past.function_id >= p_from or past.function_id = any(p_also))
        returning past.key
    )
    select array_agg(forgotten.key) into v_keys from forgotten;
    if v_keys is not null then
        perform dbos._rebuild_events(p_id, v_keys);
    end if;
end;
$$;

-- From now on these children are found again by what they were asked to do, and not by their ids.
create or replace function dbos._forget_children(p_id text, p_from integer)
returns void
language plpgsql as $$
begin
    update dbos.workflow_status as workflow
    set aftermath_child_ids = workflow.aftermath_child_ids || started.ids
    from (
        select array_agg(step.child_workflow_id order by step.function_id)
        from dbos.operation_outputs as step
        where step.workflow_uuid = p_id and step.function_id >= p_from and step.kind = 'child'
    ) as started (ids)
    where workflow.workflow_uuid = p_id and started.ids is not null;
end;
$$;

create or replace function dbos._rewind(p_id text, p_from integer)
returns void
language plpgsql as $$
declare
    v_position constant bigint := dbos._next_position(p_id);
begin
    update dbos.workflow_status as workflow set cancel_state = 'requested_at_rest'
    where workflow.workflow_uuid = p_id and workflow.cancel_state = 'heard'
        and dbos._heard_cancel_at(p_id) >= p_from;

    perform dbos._keep_forgotten(p_id, 'rewind', array(
        select step.function_id from dbos.operation_outputs as step
        where step.workflow_uuid = p_id and step.function_id >= p_from
        order by step.function_id
    ));
    perform dbos._forget_children(p_id, p_from);
    perform dbos._forget_steps(p_id, p_from, '{}');
    perform dbos._cut_marks(p_id, p_from);
    perform dbos._mark_restart(p_id, v_position, p_from);

    delete from dbos.notifications as sent
    where sent.destination_uuid = p_id
        and (not sent.consumed or sent.consumed_by_function_id >= p_from);

    update dbos.issued_keys as issued
    set is_forgotten = true,
        fingerprint = issued.fingerprint || case
            when issued.step_id > p_from then '{"is_at_cut": false}'
            when not issued.is_forgotten then '{"is_at_cut": true}'
            else '{}'::jsonb
        end
    where issued.workflow_uuid = p_id and issued.step_id >= p_from;

    if p_from = 0 then
        update dbos.workflow_status as workflow set log_format = null
        where workflow.workflow_uuid = p_id and workflow.log_format is not null
            and workflow.generation is null and workflow.cancel_state is null and not exists (
                select from dbos.issued_keys as issued
                where issued.workflow_uuid = p_id and issued.variant > 0
            );
    end if;
end;
$$;

create or replace function dbos.rewind_workflows(
    workflow_ids text[],
    start_step integer default 0,
    queue_name text default null,
    partition_key text default null,
    version text default null
)
returns table (workflow_id text, outcome text)
language plpgsql as $$
declare
    v_from constant integer := dbos._checked_step(start_step);
    v_locked text[];
    v_given record;
    v_row dbos.workflow_status;
begin
    v_locked := dbos._lock_workflows(workflow_ids);
    for v_given in select given.* from dbos._rows_of(workflow_ids, v_locked) as given loop
        workflow_id := v_given.id;
        v_row := v_given.found_row;
        outcome := case
            when v_row.workflow_uuid is null then 'not_found'
            when dbos._is_active(v_row.status) then 'not_finished'
            else 'rewound'
        end;
        if outcome = 'rewound' then
            perform dbos._check_start_step(v_row, v_from), dbos._warn_if_forked(v_row, 'a rewind');
            perform dbos._rewind(workflow_id, v_from);
            perform dbos._requeue(dbos._placed(v_row, queue_name, partition_key, version));
            perform dbos._audit(
                'rewind', 'workflow', array[workflow_id],
                dbos._placement(queue_name, partition_key, version)
                || jsonb_build_object('start_step', v_from)
            );
        end if;
        return next;
    end loop;
end;
$$;
comment on function dbos.rewind_workflows is
'Runs finished workflows again from start_step: `rewound`, `not_finished`, `not_found`.';

create or replace function dbos.rewind_workflow(
    workflow_id text,
    start_step integer default 0,
    queue_name text default null,
    partition_key text default null,
    version text default null
)
returns text
language plpgsql as $$
#variable_conflict use_variable
begin
    if dbos._found(workflow_id, (
        select done.outcome
        from dbos.rewind_workflows(
            array[workflow_id], start_step, queue_name, partition_key, version
        ) as done
    )) = 'not_finished' then
        perform dbos._refuse(
            format('workflow_id %L has not finished', workflow_id), 'Cancel it first, or fork it.'
        );
    end if;
    return 'rewound';
end;
$$;
comment on function dbos.rewind_workflow is
'Forgets the steps of a finished workflow from start_step on, and runs it again.';

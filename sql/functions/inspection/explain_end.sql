-- What would help a workflow that has stopped, and what speaks against running it again.

-- The steps with effects that a retry would forget because they came after the failure, in the
-- workflow and in the children that it takes along. Null if there are none.
create or replace function dbos._say_steps_after_failure(p_id text)
returns text
language plpgsql stable as $$
begin
    return dbos._say_list(array(
        -- Only ten are spelled out, and the rest are counted.
        select case when row_number() over () <= 10 then dbos._say_step(
            p_id, retried.workflow_uuid, step.function_id, step.function_name, step.task
        ) end
        from dbos._retried_with(p_id) as retried
        cross join lateral dbos._failure_of(retried.workflow_uuid) as failure
        cross join lateral (
            select later.function_id, later.function_name, later.task
            from dbos.operation_outputs as later
            where later.workflow_uuid = retried.workflow_uuid
                and later.function_id >= failure.aftermath and dbos._has_effect(later)
            order by later.function_id
        ) as step
        where retried.status = 'ERROR' and exists (
            select from dbos.workflow_status as workflow
            where workflow.workflow_uuid = p_id and workflow.status = 'ERROR'
        )
    ));
end;
$$;

-- The steps with effects that a parent made once it had recorded this child's error, or null.
create or replace function dbos._say_parents_answer(p_row dbos.workflow_status)
returns text
language plpgsql stable as $$
declare
    v_parent_id constant text := p_row.parent_workflow_id;
begin
    return dbos._say_list(array(
        select dbos._say_step(
            v_parent_id, v_parent_id, step.function_id, step.function_name, step.task
        )
        from dbos.operation_outputs as step
        where step.workflow_uuid = v_parent_id and dbos._has_effect(step) and step.function_id > (
            select min(seen.function_id) from dbos.operation_outputs as seen
            where seen.workflow_uuid = v_parent_id and seen.error is not null
                and seen.child_workflow_id = p_row.workflow_uuid
        )
        order by step.function_id
    ));
end;
$$;

-- Null for a workflow that was never forked.
create or replace function dbos._say_forks(p_row dbos.workflow_status)
returns text
language plpgsql stable as $$
begin
    return coalesce(
        dbos._say_list(array(
            select format('%L (%s)', fork.workflow_uuid, fork.status)
            from dbos.workflow_status as fork
            where fork.forked_from = p_row.workflow_uuid
            order by fork.created_at, fork.workflow_uuid
        )),
        case when p_row.was_forked_from then 'a workflow that has since been deleted' end
    );
end;
$$;

-- The first message whose rejection a retry would forget, and so meet again.
create or replace function dbos._fatal_message(p_id text, out workflow_id text, out message_id text)
language plpgsql stable as $$
begin
    select sent.destination_uuid, sent.message_uuid into workflow_id, message_id
    from (
        -- Working out a retry is dear, and few workflows have rejected a message.
        select retried.workflow_uuid from dbos._retried_with(p_id) as retried
        where retried.status = 'ERROR' and exists (
            select from dbos.operation_outputs as stored
            where stored.workflow_uuid = retried.workflow_uuid
                and stored.function_name = 'DBOS.recv' and stored.error is not null
            offset 0
        )
        offset 0
    ) as receiver (id)
    cross join lateral dbos._repeated_by_retry(receiver.id) as step
    inner join dbos.notifications as sent
        on receiver.id = sent.destination_uuid and step.step_id = sent.consumed_by_function_id
    where step.reason = 'failed' and step.name = 'DBOS.recv'
    limit 1;
end;
$$;

create or replace function dbos._explain_failure(
    p_row dbos.workflow_status, out detail text, out hint text
)
language plpgsql stable as $$
declare
    v_id constant text := p_row.workflow_uuid;
    v_later constant text := dbos._say_steps_after_failure(v_id);
    v_children constant text[] := dbos._fatal_cancellations(p_row);
    v_rejected record;
begin
    detail := 'It failed. Its error is in dbos.workflows.';
    hint := dbos._call_hint('retry_workflow', v_id);

    select fatal.* into v_rejected from dbos._fatal_message(v_id) as fatal;
    if v_rejected.message_id is not null then
        detail := detail || format(
            ' A recv rejected message %L, which a retry reads again. Unless the code was at '
            'fault, discard it first.', v_rejected.message_id
        );
        hint := dbos._call_hint(
            'discard_message', v_rejected.workflow_id, format(', %L', v_rejected.message_id)
        ) || ' ' || hint;
    end if;

    if cardinality(v_children) > 0 then
        detail := detail || format(
            ' It awaited children that were cancelled (%s), and a retry does not resume them.',
            dbos._say_ids(v_children)
        );
        if dbos._only_lost_children(p_row) then
            hint := dbos._guarded_resume_hint(p_row, 'children => true');
        end if;
    end if;

    if v_later is not null then
        detail := detail || format(
            ' After the failure it ran %s. A retry forgets that without reversing it, and takes '
            'the earlier steps as still done. If any of those was undone, as a charge is by a '
            'refund, fork it from that step. Retry it only if none was.', v_later
        );
        hint := dbos._call_hint('fork_workflow', v_id, ', start_step => ''...''')
            || dbos._hint_comment('from the first step undone by ' || v_later);
    end if;
end;
$$;

create or replace function dbos._explain_end(p_row dbos.workflow_status)
returns table (reason text, detail text, hint text)
language plpgsql stable as $$
declare
    v_id constant text := p_row.workflow_uuid;
    v_answer text;
    v_forked dbos.workflow_status := p_row;
begin
    case p_row.status
        when 'SUCCESS' then
            reason := 'succeeded';
            detail := 'It succeeded.';
        when 'ERROR' then
            reason := 'failed';
            select why.detail, why.hint into detail, hint from dbos._explain_failure(p_row) as why;
        when 'CANCELLED' then
            reason := 'cancelled';
            detail := concat('It was cancelled', ': ' || p_row.end_reason, '.');
            hint := dbos._resume_hint(p_row);
        when 'MAX_RECOVERY_ATTEMPTS_EXCEEDED' then
            reason := 'parked';
            detail := format(
                'It is parked: %s. Mend the cause, then resume it.',
                coalesce(p_row.end_reason, 'it was recovered too often')
            );
            hint := dbos._resume_hint(p_row);
        else return;
    end case;

    if p_row.status in ('ERROR', 'CANCELLED') then
        v_answer := dbos._say_parents_answer(p_row);
    end if;
    if v_answer is not null then
        detail := detail || format(
            ' Its parent, %L, saw that and then ran %s. If that made up for it, as a refund does, '
            'do not run it again.', p_row.parent_workflow_id, v_answer
        );
        hint := format('select * from dbos.explain_steps(%L);', p_row.parent_workflow_id);
    end if;

    if p_row.status = 'ERROR' then
        select retried.* into v_forked from dbos._retried_with(v_id) as retried
        where retried.was_forked_from
        limit 1;
    end if;
    if v_forked.was_forked_from and hint is not null then
        detail := detail || format(
            ' But %s has already been forked, as %s, so running it again may do its work twice.',
            case v_forked.workflow_uuid
                when v_id then 'it'
                else format('%L, which a retry takes along,', v_forked.workflow_uuid)
            end,
            dbos._say_forks(v_forked)
        );
        hint := format(
            'select workflow_id, status from dbos.list_workflows(forked_from => %L);',
            v_forked.workflow_uuid
        );
    end if;
    return next;
end;
$$;

-- Harmless if it is run twice, or after someone else has resumed the workflow.
create or replace function dbos._resume_hint(p_row dbos.workflow_status)
returns text
language sql stable as $$
    select dbos._call_hint('resume_workflow', p_row.workflow_uuid, concat(
        ', only_stopped => true',
        (
            select ', children => true' from dbos._started_by(p_row.workflow_uuid) as started
            where started.seen_at is null and (started.child).status = 'CANCELLED'
            limit 1
        )
    ));
$$;

-- As harmless, for a workflow in a status that only_stopped would pass over.
create or replace function dbos._guarded_resume_hint(p_row dbos.workflow_status, p_options text)
returns text
language sql stable as $$
    select format(
        'select dbos.resume_workflow(workflow_id, %s) from dbos.workflows '
        'where workflow_id = %L and status = %L;',
        p_options, p_row.workflow_uuid, p_row.status
    );
$$;

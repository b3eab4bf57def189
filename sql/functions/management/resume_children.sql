-- Which cancelled children a resume takes along, and what it says of the rest.

create or replace function dbos._met_cancellation(p_step dbos.operation_outputs)
returns boolean
language sql stable as $$
    select p_step.child_workflow_id is not null and p_step.error is not null
        and dbos._to_jsonb(p_step.error) ->> 'name' = 'AwaitedWorkflowCancelled';
$$;

-- The workflows that a parent has started. `seen_at` is the step at which it recorded one's
-- outcome, or else last made or met a cancellation since that one ended. A cancel's record does not
-- name its subject, and a parent that gives up on one child may have given up on the rest.
create or replace function dbos._started_by(p_id text)
returns table (child dbos.workflow_status, seen_at integer)
language plpgsql stable as $$
declare
    v_last_cancel record;
    v_last_met record;
begin
    select step.function_id, step.completed_at_epoch_ms into v_last_cancel
    from dbos.operation_outputs as step
    where step.workflow_uuid = p_id
        and step.function_name in ('DBOS.cancelWorkflow', 'DBOS.cancelWorkflows')
    order by step.function_id desc
    limit 1;

    select step.function_id, step.completed_at_epoch_ms into v_last_met
    from dbos.operation_outputs as step
    where step.workflow_uuid = p_id and dbos._met_cancellation(step)
    order by step.completed_at_epoch_ms desc nulls last
    limit 1;

    return query
    select workflow, coalesce(started.awaited_at, case
        when workflow.completed_at <= v_last_cancel.completed_at_epoch_ms
            then v_last_cancel.function_id
        when workflow.completed_at <= v_last_met.completed_at_epoch_ms then v_last_met.function_id
    end)
    from (
        select
            step.child_workflow_id,
            min(step.function_id) filter (where step.function_name = 'DBOS.getResult')
        from dbos.operation_outputs as step
        where step.workflow_uuid = p_id and step.child_workflow_id is not null
        group by step.child_workflow_id
        having bool_or(step.function_name <> 'DBOS.getResult')
    ) as started (id, awaited_at)
    inner join dbos.workflow_status as workflow on started.id = workflow.workflow_uuid
    order by workflow.arrival;
end;
$$;

-- The children of its own whose cancellation is the failure that a retry would forget.
create or replace function dbos._fatal_cancellations(p_row dbos.workflow_status)
returns text[]
language plpgsql stable as $$
begin
    if p_row.status is distinct from 'ERROR' then
        return '{}';
    end if;
    return array(
        select child.workflow_uuid
        from dbos._forgotten_by_retry(p_row.workflow_uuid) as forgotten
        inner join dbos.operation_outputs as step on forgotten.step_id = step.function_id
        inner join dbos.workflow_status as child on forgotten.child_id = child.workflow_uuid
        where step.workflow_uuid = p_row.workflow_uuid and forgotten.reason = 'failed'
            and dbos._met_cancellation(step)
            and child.parent_workflow_id is not distinct from p_row.workflow_uuid
    );
end;
$$;

-- True if it failed of cancelled children and of nothing else, and did nothing about that. One that
-- has compensated, or tried to, must not go on as if it had not. Nor may one that a fork replaced.
create or replace function dbos._only_lost_children(p_row dbos.workflow_status)
returns boolean
language plpgsql stable as $$
declare
    v_children constant text[] := dbos._fatal_cancellations(p_row);
begin
    if cardinality(v_children) = 0 or p_row.was_forked_from then
        return false;
    end if;
    return not exists (
        select from dbos._forgotten_by_retry(p_row.workflow_uuid) as forgotten
        inner join dbos.operation_outputs as step on forgotten.step_id = step.function_id
        where step.workflow_uuid = p_row.workflow_uuid and forgotten.reason <> 'timer'
            and (forgotten.reason = 'failed' and forgotten.child_id = any(v_children)) is not true
            and (dbos._has_effect(step) or dbos._has_failed(step))
    );
end;
$$;

-- Resumes the cancelled descendants of locked workflows, a generation at a time, and gives their
-- ids. It passes through finished children, as a cancel does, but not one whose end was seen, or
-- a cancelled one that a fork has replaced.
create or replace function dbos._resume_descendants(p_ids text[], p_named text[])
returns text[]
language plpgsql as $$
declare
    v_parents text[] := p_ids;
    v_next text[];
    v_resumed text[] := '{}';
    v_child dbos.workflow_status;
begin
    while cardinality(v_parents) > 0 loop
        v_next := '{}';
        for v_child in
            select (started.child).*
            from unnest(v_parents) as parent (id)
            cross join lateral dbos._started_by(parent.id) as started
            where (started.child).parent_workflow_id = parent.id
                and (started.seen_at is null or (started.child).status = 'SUCCESS')
                and ((started.child).status = 'CANCELLED' and (started.child).was_forked_from)
                    is not true
                -- A reused id can make one its own descendant.
                and (started.child).workflow_uuid <> all(p_ids)
        loop
            v_next := v_next || v_child.workflow_uuid;
            -- These have had their turn.
            continue when v_child.workflow_uuid = any(p_named);
            if v_child.status = 'CANCELLED' or dbos._only_lost_children(v_child) then
                v_resumed := v_resumed || v_child.workflow_uuid;
                perform dbos._retry(dbos._placed(v_child, null, null, null));

                -- Nobody asked for this one by name, so it starts no sooner than its parent said.
                update dbos.workflow_status as workflow set status = 'DELAYED'
                where workflow.workflow_uuid = v_child.workflow_uuid and workflow.began_at is null
                    and workflow.delay_until_epoch_ms > dbos._now_ms();
            else
                perform dbos._warn_of_fatal_cancellations(v_child);
            end if;
        end loop;
        v_parents := v_next;
    end loop;
    return v_resumed;
end;
$$;

-- For a workflow that has just been resumed.
create or replace function dbos._warn_of_children_left(p_id text)
returns void
language plpgsql as $$
declare
    v_left record;
begin
    for v_left in
        select
            min(started.seen_at) as seen_at, (started.child).was_forked_from as is_forked,
            array_agg((started.child).workflow_uuid order by (started.child).arrival) as ids
        from dbos._started_by(p_id) as started
        where (started.child).status = 'CANCELLED'
        group by started.seen_at is null, is_forked
    loop
        perform dbos._warn_about(p_id, '01DC3', case
            when v_left.is_forked then format(
                'workflow %L goes on without its cancelled children (%s), which have been forked. '
                'It gets AwaitedWorkflowCancelled if it awaits one. A resume by id would take '
                'them, and may do their work twice',
                p_id, dbos._say_ids(v_left.ids)
            )
            when v_left.seen_at is null then format(
                'workflow %L goes on without its cancelled children (%s), and gets '
                'AwaitedWorkflowCancelled if it awaits one. Resume them, by id or with the '
                'option "children"',
                p_id, dbos._say_ids(v_left.ids)
            )
            else format(
                'workflow %L has already seen or caused the cancellation of children (%s), at '
                'step %s, and may have acted on it, so they stay cancelled. If it fails of that, '
                'resume it again with the option "children"',
                p_id, dbos._say_ids(v_left.ids), v_left.seen_at
            )
        end);
    end loop;
end;
$$;

-- For a workflow that a resume has left in ERROR.
create or replace function dbos._warn_of_fatal_cancellations(p_row dbos.workflow_status)
returns void
language plpgsql as $$
declare
    v_children constant text[] := dbos._fatal_cancellations(p_row);
begin
    if cardinality(v_children) > 0 then
        perform dbos._warn_about(p_row.workflow_uuid, '01DC3', format(
            'workflow %L has failed of the cancellation of children (%s). %s',
            p_row.workflow_uuid, dbos._say_ids(v_children),
            case
                when dbos._only_lost_children(p_row) then
                    'Resume it with the option "children", and without "only_stopped"'
                when p_row.was_forked_from then
                    'It has been forked since, so going on might do its work twice'
                else
                    'Going on would forget more than that, as explain_retry shows. Fork it, or '
                    'if that is safe, resume them and then retry it'
            end
        ));
    end if;
end;
$$;

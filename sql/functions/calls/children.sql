-- Starting and awaiting workflows from a workflow.

-- The answer to a start of children, whose last record is at p_step_id.
create or replace function dbos._children_started(
    p_id text, p_step_id integer, p_ids text[], p_request jsonb
)
returns json
language plpgsql as $$
begin
    return dbos._started(p_ids, p_request)::jsonb || jsonb_build_object('completed_at', (
        select step.completed_at_epoch_ms from dbos.operation_outputs as step
        where step.workflow_uuid = p_id and step.function_id = p_step_id
    ));
end;
$$;

-- Starts a child for each input of the request, and records each at its own step. The body hears
-- of them all at once, so only the last has p_item's position.
-- Raises: 22023, DB001, 23505.
create or replace function dbos._start_children(
    p_id text, p_step_id integer, p_request jsonb, p_item jsonb default null
)
returns json
language plpgsql as $$
declare
    v_last_step_id constant integer := p_step_id + jsonb_array_length(p_request -> 'inputs') - 1;
    v_now constant bigint := dbos._now_ms();
    v_parent dbos.workflow_status;
    v_child dbos.workflow_status;
    v_ids text[];
begin
    v_ids := array(
        select step.child_workflow_id
        from dbos.operation_outputs as step
        where step.workflow_uuid = p_id and step.function_id between p_step_id and v_last_step_id
        order by step.function_id
    );
    if cardinality(v_ids) = v_last_step_id - p_step_id + 1 then
        return dbos._children_started(p_id, v_last_step_id, v_ids, p_request);
    end if;

    select workflow.* into v_parent
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id;

    v_child := dbos._draft_workflow(p_request);
    perform dbos._check_inputs(v_child, p_request);
    v_child.is_awaited := true;
    v_child.authenticated_user := v_parent.authenticated_user;
    v_child.assumed_role := v_parent.assumed_role;
    v_child.authenticated_roles := v_parent.authenticated_roles;
    v_child.context := dbos._context_over(v_parent.context, v_child.context);
    -- A debounced workflow serves all its callers, so it is not the first one's to end.
    if not v_child.is_debounced then
        v_child.parent_workflow_id := p_id;
        if (p_request ->> 'inherits_deadline')::boolean then
            v_child.workflow_deadline_epoch_ms := v_parent.workflow_deadline_epoch_ms;
        end if;
    end if;

    -- A fork in the middle of start_many has the first few already.
    p_request := jsonb_set(p_request, '{inputs}', jsonb_path_query_array(
        p_request, '$.inputs[$first to last]', jsonb_build_object('first', cardinality(v_ids))
    ));
    v_ids := v_ids || dbos._create_children(
        v_parent, dbos._with_owner(v_child, p_request), p_step_id + cardinality(v_ids), p_request
    );
    if v_parent.cancels_children and dbos._is_cancel_unheard(v_parent.cancel_state) then
        perform dbos._pass_on_cancel(v_parent, v_ids);
    end if;

    perform dbos._insert_steps(array_agg(row(
        p_id, p_step_id + child.position - 1, v_child.name, 'child', null, null, 'portable_json',
        child.id, null, v_now, v_now, v_parent.application_name,
        case when child.position = cardinality(v_ids) then (p_item ->> 'position')::bigint end,
        (p_item ->> 'clock_ms')::bigint, p_item ->> 'task',
        (p_item ->> 'call_number')::integer + child.position - 1
    )::dbos.step_record), v_now)
    from unnest(v_ids) with ordinality as child (id, position);

    return dbos._children_started(p_id, v_last_step_id, v_ids, p_request);
end;
$$;

-- Safe to repeat.
-- Locks: each item's workflow, skipping the busy ones. Raises: 22023, DB001, DB003, 23505.
create or replace function dbos.start_children(items jsonb)
returns table (item bigint, verdict text, detail json)
language plpgsql as $$
declare
    v_item jsonb;
begin
    for v_item, item in select given.* from jsonb_array_elements(items) with ordinality as given
    loop
        detail := null;
        verdict := dbos._fence(v_item ->> 'workflow_id', v_item ->> 'token');
        if verdict = 'done' then
            detail := dbos._start_children(
                v_item ->> 'workflow_id',
                dbos._required('step_id', (v_item ->> 'step_id')::integer),
                dbos._required('request', v_item -> 'request'),
                v_item - 'request'
            );
        end if;
        return next;
    end loop;
end;
$$;
comment on function dbos.start_children is
'Starts children with their checkpoints. Each item has workflow_id, token, step_id and request.';

-- Records another workflow's outcome under that workflow's tag. A parked one is still awaited.
create or replace function dbos._await_workflow(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_child_id constant text := p_item ->> 'child_id';
    v_give_up_at bigint := dbos._never();
    v_outcome record;
begin
    if p_item ->> 'timeout_ms' is not null then
        v_give_up_at := dbos._give_up_at(p_item);
    end if;

    select outcome.* into v_outcome from dbos.workflow_outcomes(array[v_child_id]) as outcome;

    if not found then
        return dbos._record_step(p_item, p_child_id => v_child_id, p_error => dbos._engine_error(
            'WorkflowNotFound', format('workflow_id %L does not exist', v_child_id)
        ));
    elsif v_outcome.status in ('SUCCESS', 'ERROR') then
        return dbos._record_step(
            p_item, v_outcome.output, v_outcome.error, v_outcome.serialization, v_child_id
        );
    end if;

    -- A deadline or a cancel that both share must not reach the parent as its child's error.
    if v_outcome.status = 'CANCELLED' and not dbos._is_stopping(p_item ->> 'workflow_id') then
        return dbos._record_step(p_item, p_child_id => v_child_id, p_error => dbos._engine_error(
            'AwaitedWorkflowCancelled', v_outcome.error::json ->> 'message'
        ));
    end if;
    return dbos._wait_or_time_out(p_item, v_give_up_at);
end;
$$;

create or replace function dbos._has_expired(p_id text)
returns boolean
language plpgsql as $$
begin
    perform from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id and workflow.workflow_deadline_epoch_ms <= dbos._now_ms();
    return found;
end;
$$;

create or replace function dbos._is_stopping(p_id text)
returns boolean
language plpgsql as $$
begin
    perform from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id and dbos._is_cancel_unheard(workflow.cancel_state);
    return found or dbos._has_expired(p_id);
end;
$$;

-- Of workflows that have an outcome or are gone, the one that ended first. Null if there is none.
create or replace function dbos.first_finished(workflow_ids text[])
returns text
language plpgsql stable as $$
begin
    if not dbos._reads_tables() then
        return dbos._granted_first_finished(workflow_ids);
    end if;

    return (
        select candidate.id
        from unnest(workflow_ids) with ordinality as candidate (id, position)
        where dbos._has_happened('outcome', candidate.id, null, null)
        order by
            (
                select workflow.completed_at from dbos.workflow_status as workflow
                where workflow.workflow_uuid = candidate.id
            ),
            candidate.position
        limit 1
    );
end;
$$;
comment on function dbos.first_finished is
'The id of the first of these workflows to have ended, or null if none has.';

create or replace function dbos._select_workflow(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_winner constant text := dbos.first_finished(dbos._text_array(p_item -> 'ids'));
begin
    if v_winner is null then
        return dbos._waiting_until(dbos._never());
    end if;
    return dbos._record_step(p_item, to_json(v_winner)::text);
end;
$$;

-- Null once all of the item's workflows have an outcome or are gone. Records nothing.
create or replace function dbos._join_workflows(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_pending constant text[] := array(
        select given.id
        from unnest(dbos._text_array(dbos._required('ids', nullif(p_item -> 'ids', 'null'))))
            as given (id)
        where not dbos._has_happened('outcome', given.id, null, null)
    );
begin
    return case when cardinality(v_pending) > 0 then json_build_object(
        'wake_at', dbos._never(), 'wake_in_ms', dbos._never() - dbos._now_ms(), 'pending', v_pending
    ) end;
end;
$$;

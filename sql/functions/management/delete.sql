-- Removes locked workflows whole. The tables with foreign keys follow by themselves.
create or replace function dbos._erase(p_ids text[])
returns void
language plpgsql as $$
begin
    perform dbos._let_go(p_ids);
    perform dbos._keep_workflow_ends(p_ids);
    perform dbos._keep_step_ends(p_ids, 0, '{}');
    delete from dbos.operation_outputs as step where step.workflow_uuid = any(p_ids);
    delete from dbos.workflow_input as stored where stored.workflow_uuid = any(p_ids);
    delete from dbos.workflow_output as stored where stored.workflow_uuid = any(p_ids);
    delete from dbos.workflow_status as workflow where workflow.workflow_uuid = any(p_ids);
end;
$$;

create or replace function dbos.delete_workflows(
    workflow_ids text[], children boolean default false
)
returns table (workflow_id text, outcome text)
language plpgsql as $$
declare
    v_locked constant text[] := dbos._lock_workflows(workflow_ids, children);
begin
    return query
    select
        given.id,
        case when (given.found_row).workflow_uuid is null then 'not_found' else 'deleted' end
    from dbos._rows_of(workflow_ids || v_locked, v_locked) as given;

    -- Nothing else will be left to say what they were.
    perform dbos._audit(
        'delete', 'workflow', array_agg(workflow.workflow_uuid),
        jsonb_build_object('name', workflow.name, 'status', workflow.status)
    )
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = any(v_locked)
    group by workflow.name, workflow.status;
    perform dbos._erase(v_locked);
end;
$$;
comment on function dbos.delete_workflows is
'Deletes workflows in any status, and their descendants if asked: `deleted`, `not_found`.';

create or replace function dbos.delete_workflow(workflow_id text, children boolean default false)
returns text
language plpgsql as $$
#variable_conflict use_variable
begin
    return dbos._found(workflow_id, (
        select done.outcome from dbos.delete_workflows(array[workflow_id], children) as done limit 1
    ));
end;
$$;
comment on function dbos.delete_workflow is
'Deletes a workflow in any status, and its descendants if asked. Returns `deleted`.';

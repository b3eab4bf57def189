create or replace function dbos.cancel_workflows(
    workflow_ids text[], children boolean default false
)
returns table (workflow_id text, outcome text)
language plpgsql as $$
declare
    v_locked constant text[] := dbos._lock_workflows(workflow_ids, children);
    v_unfinished constant text[] := array(
        select workflow.workflow_uuid from dbos.workflow_status as workflow
        where workflow.workflow_uuid = any(v_locked) and not dbos._has_ended(workflow.status)
    );
begin
    return query
    select given.id, case
        when (given.found_row).workflow_uuid is null then 'not_found'
        when dbos._has_ended((given.found_row).status) then 'already_finished'
        else 'cancelled'
    end
    from dbos._rows_of(workflow_ids || v_locked, v_locked) as given;

    perform dbos._halt(v_unfinished, 'CANCELLED', null);
    perform dbos._audit('cancel', 'workflow', v_unfinished);
end;
$$;
comment on function dbos.cancel_workflows is
'Cancels workflows, and their descendants if asked: `cancelled`, `already_finished`, `not_found`.';

create or replace function dbos.cancel_workflow(workflow_id text, children boolean default false)
returns text
language plpgsql as $$
#variable_conflict use_variable
begin
    return dbos._found(workflow_id, (
        select done.outcome from dbos.cancel_workflows(array[workflow_id], children) as done limit 1
    ));
end;
$$;
comment on function dbos.cancel_workflow is
'Cancels a workflow, and its descendants if asked. Returns `cancelled` or `already_finished`.';

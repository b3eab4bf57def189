-- A barrier, or a function in a producer's query could see the rows that are not its own.
create or replace view dbos.visible_workflows with (security_barrier) as
select shown.*  -- noqa: AM04
from dbos.workflows as shown
where
    (select has_table_privilege('dbos.workflows'::regclass, 'select'))
    or shown.workflow_id = (
        select workflow.workflow_uuid
        from dbos.workflow_status as workflow
        where
            workflow.workflow_uuid = shown.workflow_id
            and dbos._has_role(current_user, workflow.producer)
            and has_function_privilege('dbos.submit_workflows(jsonb)', 'execute')
    );
comment on view dbos.visible_workflows is
'The rows of dbos.workflows that this role may read. For a producer, those that it enqueued.';

-- It checks its reader itself, who may have been granted dbos.workflows alone.
grant select on dbos.visible_workflows to public;

-- Inlined, so that a payload is read only if it is asked for.
create or replace function dbos.find_workflows(workflow_ids text[])
returns setof dbos.visible_workflows
language sql stable as $$
    select * from dbos.visible_workflows as shown where shown.workflow_id = any(workflow_ids);
$$;
comment on function dbos.find_workflows is
'The rows of dbos.visible_workflows with these ids. Unlike the view, it is quick through Citus.';

do $$
declare
    v_column record;
begin
    for v_column in
        select own.attname as name, col_description(own.attrelid, own.attnum) as description
        from pg_catalog.pg_attribute as own
        where own.attrelid = 'dbos.workflows'::regclass
    loop
        execute format(
            'comment on column dbos.visible_workflows.%I is %L', v_column.name, v_column.description
        );
    end loop;
end;
$$;

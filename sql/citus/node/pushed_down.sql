-- Citus sends a query on a distributed table to the nodes, with any function that it calls. An
-- enqueue that came that way would check its id against one node alone, and could run twice.
create or replace function dbos._refuse_pushed_down()
returns trigger
language plpgsql as $$
begin
    perform dbos._refuse(
        'a workflow cannot be enqueued by a query, trigger or function that Citus runs on a node',
        'Read the distributed table first, and then enqueue on the coordinator.'
    );
    return null;
end;
$$;

create or replace trigger dbos_pg_pushed_down
before insert on dbos.workflow_status
for each statement
when (
    starts_with(current_setting('application_name'), 'citus_internal ')
    and current_setting('dbos.is_relayed', true) is distinct from 'on'
)
execute function dbos._refuse_pushed_down();

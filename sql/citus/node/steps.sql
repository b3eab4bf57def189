-- A transaction step may write rows that are on another node, as they are once its tenant has
-- moved. They must commit with its checkpoint.
create or replace function dbos._join_distributed_writes()
returns trigger
language plpgsql as $$
begin
    perform dbos._commit_in_two_phases();
    return null;
end;
$$;

create or replace trigger dbos_pg_two_phases
after insert on dbos.operation_outputs
for each row when (new.kind = 'transaction') execute function dbos._join_distributed_writes();

-- Nothing marks the record of a SQL workflow's call, so its writes would not be joined.
create or replace function dbos._refuse_sql_workflow()
returns trigger
language plpgsql as $$
begin
    perform dbos._refuse('workflows in SQL do not run in a Citus cluster');
    return null;
end;
$$;

create or replace trigger dbos_pg_cluster
before insert on dbos.sql_workflows
for each row execute function dbos._refuse_sql_workflow();

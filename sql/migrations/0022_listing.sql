-- Building it would stop every worker for as long as the table takes to read. So on a large table
-- dbos.problems asks for it instead. The expressions are those of dbos._listing_key.
do $$
begin
    if pg_relation_size('dbos.workflow_status') < 50000000 then
        create index workflow_status_listing_idx on dbos.workflow_status (
            hashtext(coalesce(name, '')),
            hashtext(coalesce(application_version, '')),
            hashtext(coalesce(coalesce(queue_name, home_queue_name), '')),
            (created_at + 0)
        );
    end if;
end;
$$;

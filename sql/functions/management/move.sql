-- Locks: those workflows, skipping the busy ones. Raises: 22023.
create or replace function dbos.move_workflows(
    from_version text, to_version text, max_rows integer default 10000
)
returns integer
language plpgsql as $$
declare
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
    v_application text;
    v_ids text[];
begin
    if dbos._required_name('from_version', from_version)
        = dbos._required_name('to_version', to_version)
    then
        perform dbos._refuse('from_version and to_version must differ');
    end if;
    select known.application_name into v_application
    from dbos.application_versions as known
    where known.version_name = to_version;
    if not found then
        perform dbos._refuse(format('to_version %L has never been launched', to_version));
    end if;

    v_ids := array(
        select workflow.workflow_uuid from dbos.workflow_status as workflow
        where workflow.application_version = from_version
            and coalesce(workflow.application_name = v_application, true)
            and (
                workflow.status in ('ENQUEUED', 'PENDING') or workflow.status = 'DELAYED'
            )
            -- An official SDK's worker may leave only its executor id.
            and (
                workflow.status <> 'PENDING'
                or workflow.owner_xid is null and workflow.executor_id is null
            )
        limit v_limit
        for no key update skip locked
    );
    update dbos.workflow_status as workflow
    set application_version = to_version, updated_at = dbos._now_ms()
    where workflow.workflow_uuid = any(v_ids);

    perform dbos._wake_workers();
    perform dbos._audit('set_version', 'workflow', v_ids, jsonb_build_object(
        'version', array[from_version, to_version]
    ));
    return cardinality(v_ids);
end;
$$;
comment on function dbos.move_workflows is
'Gives unfinished workflows that no worker holds to another version, and returns how many.';

-- Named to be applied last, once every function and view exists.
do $$
declare
    v_routine record;
    v_grant record;
begin
    for v_routine in
        select routine.oid::regprocedure as signature, routine.prokind, routine.proname
        from dbos._public_routines() as routine
        -- Just written, so not a function that a user keeps in the schema.
        where (
            select age(written.xmin) <= 0 from pg_catalog.pg_proc as written
            where written.oid = routine.oid
        )
    loop
        execute format('revoke all on routine %s from public', v_routine.signature);
        -- A procedure that commits can have neither setting.
        if v_routine.prokind = 'f' then
            execute format(
                'alter function %s security definer set search_path = pg_catalog, pg_temp',
                v_routine.signature
            );
        end if;
    end loop;

    -- A role has a level if it may call that level's telltale, and so gets what a release adds.
    for v_grant in
        select pg_get_userbyid(acl.grantee)::text as role, telltale.level
        from (
            values
            ('enqueue', 'producer'), ('workflow_result', 'reader'), ('cancel_workflow', 'operator'),
            ('claim_workflows', 'worker')
        ) as telltale (name, level)
        inner join dbos._public_routines() as routine on telltale.name = routine.proname
        cross join lateral aclexplode(routine.proacl) as acl
        where acl.grantee not in (0, routine.proowner)
    loop
        perform dbos.grant_access(v_grant.role, v_grant.level);
    end loop;

    -- The official functions were open to every role that could write the tables.
    for v_grant in
        select acl.grantee::regrole as role
        from pg_catalog.pg_class as own
        cross join lateral aclexplode(own.relacl) as acl
        where own.oid = 'dbos.workflow_status'::regclass
            and acl.privilege_type = 'INSERT' and acl.grantee <> 0
    loop
        execute format(
            'grant execute on function dbos.enqueue_workflow, dbos.send_message to %s', v_grant.role
        );
    end loop;
end;
$$;

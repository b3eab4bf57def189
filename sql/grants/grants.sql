-- Applied last, once every function and view exists.
do $$
declare
    v_routine record;
    v_grant record;
begin
    for v_routine in
        select listed.signature, routine.prokind
        from dbos._listed_routines() as listed
        inner join pg_catalog.pg_proc as routine on routine.oid = listed.signature
        where listed.level <> 'anyone'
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

    -- Each role with a level gets what this release adds to it.
    for v_grant in
        select acl.grantee::regrole as role, known.level
        from unnest(dbos._access_levels()) as known (level)
        inner join pg_catalog.pg_proc as routine
            on routine.oid = dbos._badge(known.level)::regprocedure
        cross join lateral aclexplode(routine.proacl) as acl
        where acl.grantee not in (0, routine.proowner)
        union
        select to_regrole(quote_ident(granted.role_name)), 'simple_worker'
        from dbos.worker_roles as granted
        where dbos._is_simple_worker(to_regrole(quote_ident(granted.role_name)))
    loop
        perform dbos._grant(v_grant.role, v_grant.level);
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
            'grant execute on function dbos.send_message(text, json, text, text), '
            'dbos.enqueue_workflow(text, text, json[], json, text, text, text, text, bigint, '
            'bigint, text, integer, text, text, text, bigint, text) to %s',
            v_grant.role
        );
    end loop;
end;
$$;

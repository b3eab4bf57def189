-- What every node must agree on.

-- The coordinator's own grants decide who may call its functions, and the nodes' what they do.
create or replace function dbos._grant_on_nodes()
returns trigger
language plpgsql as $$
begin
    perform dbos._ask_each(dbos._every_node(), case new.action
        when 'grant' then format(
            'select null::json from dbos.grant_access(%L, %L, %L)',
            new.subject, new.detail ->> 'level', new.detail ->> 'application'
        )
        else format('select null::json from dbos.revoke_access(%L)', new.subject)
    end, true);
    return null;
end;
$$;

create or replace trigger dbos_pg_grant_on_nodes
after insert on dbos.audit_entries
for each row when (new.subject_kind = 'role') execute function dbos._grant_on_nodes();

-- Official clients insert their rows directly, and nobody would run them here.
create or replace function dbos._refuse_on_coordinator()
returns trigger
language plpgsql as $$
begin
    perform dbos._refuse(
        'a Citus coordinator holds no workflows', 'Enqueue with dbos.enqueue_for(), or on a node.'
    );
    return null;
end;
$$;

create or replace trigger dbos_pg_cluster
before insert on dbos.workflow_status
for each row execute function dbos._refuse_on_coordinator();

-- A script that gives a new node the settings of this cluster. Raises: 08006.
create or replace function dbos._settings_for_new_node()
returns text
language sql set search_path = pg_catalog, pg_temp as $$
    select concat_ws(';', (
        select string_agg(format(
            'delete from dbos.%1$I; insert into dbos.%1$I '
            'select * from json_populate_recordset(null::dbos.%1$I, %2$L)',
            shared.name,
            dbos._ask(
                source.node, format('select json_agg(own) from dbos.%I as own', shared.name), false
            )
        ), ';')
        from (select min(known.node) from dbos.nodes as known where known.is_ready) as source (node)
        cross join unnest(array[
            'application_versions', 'audit_retention', 'queues', 'retention_rules',
            'serializations', 'workflow_types'
        ]) as shared (name)
    ), (
        select string_agg(
            format('select dbos._grant(%L, %L)', acl.grantee::regrole, known.level), ';'
        )
        from unnest(dbos._access_levels()) as known (level)
        inner join pg_catalog.pg_proc as badge on badge.oid = dbos._badge(known.level)::regprocedure
        cross join lateral aclexplode(badge.proacl) as acl
        where acl.grantee not in (0, badge.proowner)
    ), (
        select string_agg(format(
            'select dbos.grant_access(%L, ''worker'', %L)',
            granted.role_name, granted.application_name
        ), ';')
        from dbos.worker_roles as granted
    ));
$$;

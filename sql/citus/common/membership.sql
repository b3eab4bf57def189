-- On every server of a cluster. Nothing here is propagated by Citus.

create table if not exists dbos.citus_cluster (
    only_row boolean primary key default true constraint has_one_row check (only_row),
    tenants text not null,
    doors text not null,
    two_phase text not null,
    schedule_node integer not null
);
comment on table dbos.citus_cluster is
'The table that places tenants, our two empty distributed tables, and the node that has schedules.';
grant select on dbos.citus_cluster to public;

create or replace function dbos._membership()
returns setof dbos.citus_cluster
language sql stable as $$
    select * from dbos.citus_cluster;
$$;

create or replace function dbos._join_cluster(
    p_tenants text, p_table_prefix text, p_schedule_node integer
)
returns void
language plpgsql as $$
begin
    -- A node that takes the schedules over needs its own create_schedule back.
    update dbos.dbos_pg_migrations set revision = 0
    where p_schedule_node <> (select own.schedule_node from dbos.citus_cluster as own);

    insert into dbos.citus_cluster (tenants, doors, two_phase, schedule_node)
    values (p_tenants, p_table_prefix || '_doors', p_table_prefix || '_two_phase', p_schedule_node)
    on conflict (only_row) do update set schedule_node = excluded.schedule_node;
end;
$$;

-- A plain upgrade would put back the functions that these files replace.
create or replace function dbos._refuse_plain_upgrade()
returns trigger
language plpgsql as $$
begin
    if current_setting('dbos.migrates_cluster', true) is distinct from 'on' then
        raise exception 'this server is part of a Citus cluster'
            using errcode = 'object_not_in_prerequisite_state',
                hint = 'Run "dbos-pg migrate" with the coordinator''s URL.';
    end if;
    return new;
end;
$$;

create or replace trigger dbos_pg_cluster
before update on dbos.dbos_pg_migrations
for each row execute function dbos._refuse_plain_upgrade();

-- Citus does not count a write to one of our tables, and commits in one phase if it sees writes on
-- one connection only. It always takes two once it has begun to copy rows, even none.
create or replace function dbos._commit_in_two_phases()
returns void
language plpgsql as $$
begin
    execute format(
        'insert into %s select generate_series(1, 0)',
        (select own.two_phase from dbos.citus_cluster as own)
    );
end;
$$;

-- Gives a routine a new body in SQL, and keeps its parameters, result, comment and grants.
create or replace function dbos._replace_body(p_function regprocedure, p_body text)
returns void
language plpgsql set search_path = pg_catalog, pg_temp as $$
begin
    execute format(
        'create or replace function %s(%s) returns %s language sql '
        'set search_path = pg_catalog, pg_temp set datestyle = iso set intervalstyle = postgres '
        'set extra_float_digits = 3 as %L',
        p_function::oid::regproc, pg_get_function_arguments(p_function),
        pg_get_function_result(p_function), p_body
    );
end;
$$;

-- Installs or upgrades dbos_pg. Safe to repeat, and never downgrades.
set local transaction_isolation = 'read committed';
set local search_path = pg_catalog, pg_temp;
set local standard_conforming_strings = on;
set local client_min_messages = warning;
-- A function may refer to one in a later file.
set local check_function_bodies = off;

do $install$
declare
    v_migrations constant text[] := array[{migrations}]::text[];
    v_definitions constant text[] := array[{definitions}]::text[];
    v_revision constant integer := {revision};
    v_lock_timeout constant text := {lock_timeout};
    v_installed record;
    v_file text;
begin
    -- While DDL waits for a table, every other user of that table waits behind it.
    perform set_config('lock_timeout', v_lock_timeout, true);
    -- The official Python SDK migrates under the same key, so the two take turns.
    perform pg_advisory_xact_lock(1234567890);

    -- Unlike "if not exists", these reads need no right to create, and are never served from a
    -- cache that was filled before the lock was granted.
    if not exists (select from pg_catalog.pg_namespace where nspname = 'dbos') then
        create schema dbos;
    end if;
    if not exists (
        select from pg_catalog.pg_tables
        where schemaname = 'dbos' and tablename = 'dbos_pg_migrations'
    ) then
        create table dbos.dbos_pg_migrations (
            only_row boolean primary key default true constraint has_one_row check (only_row),
            migration integer not null,
            revision integer not null
        );
        comment on table dbos.dbos_pg_migrations is
            'The last migration of dbos_pg applied, and the revision of its functions and views.';
        -- Every launch reads it, whatever its role.
        grant select on dbos.dbos_pg_migrations to public;
        insert into dbos.dbos_pg_migrations (migration, revision) values (0, 0);
    end if;

    select migration, revision into v_installed from dbos.dbos_pg_migrations;
    if not found then
        raise exception 'dbos.dbos_pg_migrations is empty, so what is installed is unknown'
            using errcode = 'object_not_in_prerequisite_state',
                hint = 'Restore its row, or drop schema dbos and install again.';
    end if;

    if v_installed.migration < cardinality(v_migrations) then
        foreach v_file in array v_migrations[v_installed.migration + 1:] loop
            execute v_file;
        end loop;
        update dbos.dbos_pg_migrations set migration = cardinality(v_migrations);
    end if;

    if v_installed.revision < v_revision then
        foreach v_file in array v_definitions loop
            execute v_file;
        end loop;
        update dbos.dbos_pg_migrations set revision = v_revision;
    end if;
exception when lock_not_available then
    raise exception 'waited % for a lock, and changed nothing', v_lock_timeout
        using errcode = 'lock_not_available',
            hint = 'Another migration or a long transaction is using schema dbos. '
                'Find it in pg_stat_activity, and try again when it has ended.';
end;
$install$;

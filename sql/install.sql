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
    v_deadline timestamptz;
    v_locks text[];
    v_lock text;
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

    if v_installed.migration >= cardinality(v_migrations) and v_installed.revision >= v_revision
    then
        return;
    end if;

    -- What an administrator's upgrade adds must belong to the owner of the rest, as whom the
    -- functions run.
    perform set_config('role', tableowner, true)
    from pg_catalog.pg_tables
    where schemaname = 'dbos' and tablename = 'dbos_pg_migrations' and tableowner <> current_user;

    -- Calls take tables in many orders, so DDL that locked as it went would deadlock with them.
    -- This takes all or none, and queues for a lock only while it holds no other.
    v_locks := array(
        select case relkind
            when 'r' then format('lock table %s', oid::regclass)
            -- Changes nothing. "lock" would also take all that the view reads, catalogs included.
            else format('alter view %s owner to %s', oid::regclass, relowner::regrole)
        end
        from pg_catalog.pg_class
        where relnamespace = 'dbos'::regnamespace and relkind in ('r', 'v')
            and relname <> 'dbos_pg_migrations' and pg_has_role(relowner, 'usage')
        order by relname <> 'workflow_status', relkind, relname
    );
    v_deadline := clock_timestamp() + v_lock_timeout::interval;
    while cardinality(v_locks) > 0 loop
        begin
            v_lock := v_locks[1];
            perform set_config('lock_timeout', greatest(
                ceil(extract(epoch from v_deadline - clock_timestamp()) * 1000), 1
            )::text, true);
            execute v_lock;

            perform set_config('lock_timeout', '1ms', true);
            foreach v_lock in array v_locks[2:] loop
                for v_tries_left in reverse 20..0 loop
                    begin
                        execute regexp_replace(v_lock, '^lock .*', E'\\& nowait');
                        exit;
                    exception when lock_not_available then
                        if v_tries_left = 0 then
                            raise;
                        end if;
                        perform pg_sleep(0.001);
                    end;
                end loop;
            end loop;
            exit;
        exception when lock_not_available then
            if clock_timestamp() >= v_deadline then
                raise;
            end if;
            -- Its holder may be waiting for one that we had, so it goes first next time.
            v_locks := v_lock || array_remove(v_locks, v_lock);
            perform pg_sleep(random() * 0.02);
        end;
    end loop;
    perform set_config('lock_timeout', v_lock_timeout, true);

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

-- Installs or upgrades dbos_pg. Safe to repeat, and never downgrades.
set local transaction_isolation = 'read committed';
set local statement_timeout = 0;
-- A client that freezes must not keep the locks.
set local idle_in_transaction_session_timeout = '10s';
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
    -- How long to wait for another migration, and then for the tables.
    v_turn_timeout constant text := {turn_timeout};
    v_lock_timeout constant text := {lock_timeout};
    -- How long other calls may be made to queue behind this one, at first.
    v_least_patience constant interval := {patience};
    v_patience interval := v_least_patience;
    -- The official Python SDK migrates under this key, whatever the schema, and so does `dbos`.
    v_official_key constant bigint := 1234567890;
    v_key constant bigint := {lock_key};
    -- These are null for `dbos`. A schema of another name may hold objects of the user's.
    v_own_relations constant name[] := {relations};
    v_own_names constant name[] := {names};
    v_official_names constant name[] := {official_names};
    v_taken text;
    v_owner name;
    v_installed record;
    v_file text;
    v_deadline timestamptz;
    v_since timestamptz;
    v_relations oid[] := array[]::oid[];
    v_holders text[];
    v_locks text[];
    v_lock text;
    v_was_outwaited boolean := false;
    v_grants jsonb;
    v_grant text;
    v_are_functions_private boolean;
begin
    -- Postgres 17 and later have it.
    if current_setting('transaction_timeout', true) is not null then
        perform set_config('transaction_timeout', '0', true);
    end if;
    perform set_config('lock_timeout', v_turn_timeout, true);
    perform pg_advisory_xact_lock(v_key);
    perform pg_advisory_xact_lock_shared(v_official_key) where v_key <> v_official_key;
    perform set_config('lock_timeout', v_lock_timeout, true);

    -- An administrator touches the tables only as their owner, to whom all that is added belongs.
    select pg_get_userbyid(own.relowner) into v_owner
    from pg_catalog.pg_class as own
    inner join pg_catalog.pg_namespace as home on own.relnamespace = home.oid
    where home.nspname = 'dbos' and (
        own.relname = 'dbos_pg_migrations'
        or own.relname = 'workflow_status'
            and has_schema_privilege(own.relowner, home.oid, 'create')
    )
    order by own.relname
    limit 1;
    if pg_has_role(v_owner, case
        when current_setting('server_version_num')::integer >= 160000 then 'set' else 'member'
    end) then
        perform set_config('role', v_owner, true);
    end if;

    -- Unlike "if not exists", these reads need no right to create, and are never served from a
    -- cache that was filled before the lock was granted.
    if not exists (select from pg_catalog.pg_namespace where nspname = 'dbos') then
        create schema dbos;
    end if;
    if not exists (
        select from pg_catalog.pg_tables
        where schemaname = 'dbos' and tablename = 'dbos_pg_migrations'
    ) then
        if v_own_names is not null and has_schema_privilege('public', 'dbos', 'create') then
            raise exception 'every role may create in it, and so take over its functions'
                using errcode = 'object_not_in_prerequisite_state',
                    hint = 'Name another, or run: revoke create on schema dbos from public;';
        end if;
        with present (name) as (
            select relname from pg_catalog.pg_class where relnamespace = 'dbos'::regnamespace
            union
            select proname from pg_catalog.pg_proc where pronamespace = 'dbos'::regnamespace
        )
        select string_agg(name, ', ' order by name) into v_taken from present
        where name = any(v_own_names) and not (
            name = any(v_official_names) and 'dbos_migrations' in (select name from present)
        );
        if v_taken is not null then
            raise exception 'it has objects with names that dbos_pg needs: %', v_taken
                using errcode = 'duplicate_object', hint = 'Name a schema that has none.';
        end if;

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

    if v_owner <> current_user then
        raise exception 'permission denied: role % owns its tables, and % may not act as that role',
            quote_ident(v_owner), quote_ident(current_user)
            using errcode = 'insufficient_privilege', hint = 'Run "dbos-pg migrate" as the owner.';
    end if;

    v_relations := array(
        select own.oid from pg_catalog.pg_class as own
        where own.relnamespace = 'dbos'::regnamespace and own.relkind in ('r', 'v')
            and own.relname <> 'dbos_pg_migrations' and pg_has_role(own.relowner, 'usage')
            and (v_own_relations is null or own.relname = any(v_own_relations))
    );
    v_locks := array(
        select case relkind
            when 'r' then format('lock table %s', oid::regclass)
            -- Changes nothing. "lock" would also take all that the view reads, catalogs included.
            else format('alter view %s owner to %s', oid::regclass, relowner::regrole)
        end
        from pg_catalog.pg_class
        where oid = any(v_relations)
        order by relname <> 'workflow_status', relkind, relname
    );

    -- Calls take tables in many orders, so DDL that locked as it went would deadlock with them.
    -- This takes all or none, and queues for a lock only while it holds none that a call needs.
    v_deadline := clock_timestamp() + v_lock_timeout::interval;
    while cardinality(v_locks) > 0 loop
        -- Every call would wait behind a queued lock, so watch the present holders leave first.
        v_since := clock_timestamp();
        v_holders := null;
        loop
            v_holders := array(
                select held.virtualtransaction
                from pg_catalog.pg_locks as held
                inner join pg_catalog.pg_database as here on held.database = here.oid
                where here.datname = current_database() and held.relation = any(v_relations)
                    and held.granted and held.pid is distinct from pg_backend_pid()
                    and held.mode <> all(array['ShareUpdateExclusiveLock', 'SIReadLock'])
                    and (v_holders is null or held.virtualtransaction = any(v_holders))
            );
            exit when cardinality(v_holders) = 0;
            if clock_timestamp() >= v_deadline then
                raise lock_not_available;
            end if;
            perform pg_sleep_for(least((clock_timestamp() - v_since) / 4, '0.1s') + '2ms');
        end loop;
        -- Where slow transactions overlap without end, only outlasting one gets the lock.
        v_patience := greatest(v_least_patience, case
            when v_was_outwaited then 1.5 * (v_patience + (clock_timestamp() - v_since))
        end);

        begin
            v_lock := null;
            -- Autovacuum yields after deadlock_timeout, and no call waits behind this mode.
            perform set_config('lock_timeout', greatest(
                ceil(extract(epoch from v_deadline - clock_timestamp()) * 1000), 1
            )::text, true);
            execute (
                select format(
                    'lock table %s in share update exclusive mode',
                    string_agg(own.oid::regclass::text, ', ')
                )
                from pg_catalog.pg_class as own
                where own.oid = any(v_relations) and own.relkind = 'r'
            );

            v_lock := v_locks[1];
            v_was_outwaited := true;
            perform set_config('lock_timeout', greatest(ceil(
                extract(epoch from least(v_patience, v_deadline - clock_timestamp())) * 1000
            ), 1)::text, true);
            execute v_lock;
            v_was_outwaited := false;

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
            if v_lock is null or clock_timestamp() >= v_deadline then
                raise;
            end if;
            -- Its holder may be waiting for one that we had, so it goes first next time.
            v_locks := v_lock || array_remove(v_locks, v_lock);
            perform pg_sleep(random() * 0.02);
        end;
    end loop;
    perform set_config('lock_timeout', v_lock_timeout, true);

    -- Views and stall detection call internal functions with the caller's rights.
    select bool_or(defaults.defaclnamespace = 0) and not bool_or(exists (
        select from aclexplode(defaults.defaclacl) as acl where acl.grantee = 0
    )) into v_are_functions_private
    from pg_catalog.pg_default_acl as defaults
    where pg_get_userbyid(defaults.defaclrole) = current_user and defaults.defaclobjtype = 'f'
        and defaults.defaclnamespace in (0, 'dbos'::regnamespace);
    if v_are_functions_private then
        alter default privileges in schema dbos grant execute on functions to public;
    end if;

    if v_installed.migration < cardinality(v_migrations) then
        -- A function that gains a parameter is dropped or renamed, and its grants go with it.
        select jsonb_agg(jsonb_build_object(
            'routine', own.oid, 'name', own.proname, 'grantee', acl.grantee::regrole
        )) into v_grants
        from pg_catalog.pg_proc as own
        cross join lateral aclexplode(own.proacl) as acl
        where own.pronamespace = 'dbos'::regnamespace and acl.grantee not in (0, own.proowner);

        foreach v_file in array v_migrations[v_installed.migration + 1:] loop
            execute v_file;
        end loop;
        update dbos.dbos_pg_migrations set migration = cardinality(v_migrations);
    end if;

    if v_installed.revision < v_revision then
        foreach v_file in array v_definitions loop
            execute v_file;
        end loop;
        for v_grant in
            select format('grant execute on routine %s to %s', listed.signature, had.grantee)
            from jsonb_to_recordset(v_grants) as had (routine oid, name name, grantee text)
            inner join pg_catalog.pg_proc as own on had.name = own.proname
            inner join dbos._listed_routines() as listed on own.oid = listed.signature
            where not exists (
                select from pg_catalog.pg_proc as kept
                where kept.oid = had.routine and kept.proname = had.name
            )
        loop
            execute v_grant;
        end loop;
        update dbos.dbos_pg_migrations set revision = v_revision;
    end if;

    if v_are_functions_private then
        alter default privileges in schema dbos revoke execute on functions from public;
    end if;
exception when lock_not_available then
    raise exception 'waited % for a lock held by %, and changed nothing', v_lock_timeout, coalesce((
        select string_agg(holder.title, ', ')
        from (
            select distinct coalesce(
                format('%s (pid ', coalesce(nullif(backend.application_name, ''), 'a session'))
                || held.pid || ')',
                'a prepared transaction'
            ) as title
            from pg_catalog.pg_locks as held
            inner join pg_catalog.pg_database as here on held.database = here.oid
            left join pg_catalog.pg_stat_activity as backend on held.pid = backend.pid
            where here.datname = current_database() and held.granted
                and held.pid is distinct from pg_backend_pid()
                and (
                    held.locktype = 'advisory' and (held.classid::bigint << 32 | held.objid::bigint)
                        in (v_key, v_official_key)
                    or held.virtualtransaction = any(v_holders)
                    or cardinality(v_holders) = 0 and held.relation = any(v_relations)
                    -- Another migration may be waiting for it.
                    or v_holders is null and backend.application_name = 'pg_dump'
                )
            order by 1
            limit 10
        ) as holder
    ), 'a transaction that has since ended')
        using errcode = 'lock_not_available',
            hint = 'Find it in pg_stat_activity, and try again when it has ended, '
                'or wait for it with "dbos-pg migrate --wait 1h".';
end;
$install$;

-- Public functions run with their owner's rights, so a role needs no right to write any table.
-- Internal ones run with the caller's, which makes them harmless to call.

create or replace function dbos._access_levels()
returns text[]
language sql immutable as $$
    select array['producer', 'reader', 'operator', 'worker'];
$$;

-- A grant on a level's badge records that a role has the level, and is dumped with the schema.
create or replace function dbos._badge(p_level text)
returns text
language sql immutable as $$
    select 'dbos._' || p_level || '_badge()';
$$;

do $$
declare
    v_level text;
    v_badge text;
    v_role regrole;
begin
    foreach v_level in array dbos._access_levels() loop
        v_badge := dbos._badge(v_level);
        continue when to_regprocedure(v_badge) is not null;
        execute format('create function %s returns void language sql as %L', v_badge, '');
        -- A default privilege on new functions is no level.
        for v_role in
            select acl.grantee
            from pg_catalog.pg_proc as badge
            cross join lateral aclexplode(badge.proacl) as acl
            where badge.oid = to_regprocedure(v_badge) and acl.grantee not in (0, badge.proowner)
        loop
            execute format('revoke all on function %s from %s', v_badge, v_role);
        end loop;
    end loop;
end;
$$;

-- The lists of dbos._routine_lists that a level may call.
create or replace function dbos._lists_for(p_level text)
returns text[]
language sql immutable as $$
    select case p_level
        when 'producer' then array['producer', 'results']
        when 'reader' then array['reader', 'results']
        when 'operator' then array['producer', 'reader', 'results', 'operator']
        when 'worker'
            then array['producer', 'reader', 'results', 'operator', 'simple_worker', 'worker']
        else array[p_level]
    end;
$$;

create or replace function dbos._listed_routines()
returns table (level text, signature regprocedure)
language sql stable as $$
    select list.level, to_regprocedure(listed.signature)
    from dbos._routine_lists() as list
    cross join lateral unnest(list.signatures) as listed (signature)
    where to_regprocedure(listed.signature) is not null;
$$;

-- Raises: 22023.
create or replace function dbos._checked_role(p_role text)
returns regrole
language plpgsql stable as $$
declare
    -- As it is spelled, or else as SQL would fold it.
    v_role constant regrole := coalesce(
        to_regrole(quote_ident(dbos._required('role', p_role))),
        to_regrole(quote_ident(lower(p_role)))
    );
begin
    if v_role is null then
        perform dbos._refuse(format('role %L does not exist', p_role));
    end if;
    return v_role;
end;
$$;

-- p_level is a level, or `simple_worker` for a worker of certain applications.
create or replace function dbos._grant(p_role regrole, p_level text)
returns void
language plpgsql as $$
begin
    execute format('grant usage on schema dbos to %s', p_role);
    if p_level not in ('producer', 'simple_worker') then
        execute format('grant select on %s to %s', dbos._own_relations(), p_role);
    end if;
    execute format('grant execute on routine %s to %s', concat_ws(
        ', ', to_regprocedure(dbos._badge(p_level)), (
            select string_agg(listed.signature::text, ', ')
            from dbos._listed_routines() as listed
            where listed.level = any(dbos._lists_for(p_level))
        )
    ), p_role);
end;
$$;

create or replace function dbos._is_simple_worker(p_role regrole)
returns boolean
language sql stable as $$
    select has_function_privilege(p_role, 'dbos.close_worker(text)', 'execute');
$$;

-- Only the schema's owner may call it. Safe to repeat. Raises: 22023.
create or replace function dbos.grant_access(role text, level text, application text default null)
returns void
language plpgsql as $$
declare
    v_role constant regrole := dbos._checked_role(role);
    v_name constant text := pg_get_userbyid(v_role);
    v_level constant text :=
        dbos._checked_choice('level', dbos._required('level', level), dbos._access_levels());
begin
    if dbos._checked_name('application', application) is null then
        perform dbos._grant(v_role, v_level);
    elsif v_level <> 'worker' then
        perform dbos._refuse('only the worker level can be given for one application');
    elsif has_function_privilege(v_role, 'dbos.start_workflows(jsonb)', 'execute') then
        perform dbos._refuse(
            format('role %L may work every application already', v_name),
            'To narrow that, call dbos.revoke_access() first.'
        );
    else
        -- Such rows are those of an earlier role of this name.
        delete from dbos.worker_roles as granted
        where granted.role_name = v_name and not dbos._is_simple_worker(v_role);
        insert into dbos.worker_roles values (v_name, application) on conflict do nothing;
        perform dbos._grant(v_role, 'simple_worker');
    end if;
    perform dbos._audit(
        'grant', 'role', array[v_name],
        jsonb_build_object('level', v_level, 'application', application)
    );
end;
$$;
comment on function dbos.grant_access is
'Lets a role act as a producer, reader, operator or worker, or as a worker of one application.';

create or replace function dbos.revoke_access(role text)
returns void
language plpgsql as $$
declare
    v_role constant regrole := dbos._checked_role(role);
    v_routine regprocedure;
begin
    if v_role = (
        select own.nspowner from pg_catalog.pg_namespace as own where own.nspname = 'dbos'
    ) then
        perform dbos._refuse(format('role %L owns the schema', role));
    elsif v_role = (
        select own.relowner from pg_catalog.pg_class as own
        where own.oid = 'dbos.dbos_pg_migrations'::regclass
    ) then
        perform dbos._refuse(format('role %L owns the engine''s tables', role));
    end if;
    for v_routine in
        select listed.signature from dbos._listed_routines() as listed
        union all
        select dbos._badge(known.level)::regprocedure
        from unnest(dbos._access_levels()) as known (level)
    loop
        execute format('revoke all on routine %s from %s', v_routine, v_role);
    end loop;
    execute format('revoke all on %s from %s', dbos._own_relations(), v_role);
    -- The role may need the schema for the user's own objects, now or later.
    if dbos._has_usual_name() then
        execute format('revoke all on schema dbos from %s', v_role);
    end if;
    delete from dbos.worker_roles as granted where granted.role_name = pg_get_userbyid(v_role);
    delete from dbos.result_readers as reader where reader.role_name = pg_get_userbyid(v_role);
    perform dbos._audit('revoke', 'role', array[pg_get_userbyid(v_role)::text]);
end;
$$;
comment on function dbos.revoke_access is 'Takes every level of access from a role.';

-- Which functions are workflows, and whose.

-- With the caller's rights, so that its search_path finds the function.
-- Raises: 22023, 42501, DB001.
create or replace function dbos.register_sql_workflow(
    name text,
    function text,
    max_attempts integer default 1,
    retry_interval interval default '1 second',
    backoff double precision default 2,
    max_retry_interval interval default '1 hour',
    application text default 'sql'
)
returns void
language plpgsql as $$
declare
    v_function constant regprocedure := case
        when dbos._required('function', function) like '%)' then to_regprocedure(function)
        else coalesce(
            to_regprocedure(function || '(jsonb, jsonb)'), to_regprocedure(function || '(jsonb)'),
            to_regproc(function)::regprocedure
        )
    end;
begin
    if v_function is null then
        perform dbos._refuse(format('function %L does not exist', function));
    elsif function not like '%)' and v_function <> to_regprocedure(function || '(jsonb)')
        and to_regprocedure(function || '(jsonb, jsonb)') is not null
    then
        perform dbos._refuse(format(
            'function %L is ambiguous: add (jsonb) or (jsonb, jsonb) to its name', function
        ));
    end if;
    perform dbos.store_sql_workflow(
        name, v_function, max_attempts, retry_interval, backoff, max_retry_interval, application
    );
end;
$$;
comment on function dbos.register_sql_workflow is
'Makes a workflow of a function (state jsonb) that returns dbos.next_call, for this role to run.';

-- Raises: 22023, 42501.
create or replace function dbos._checked_sql_function(p_function regprocedure)
returns pg_catalog.pg_proc
language plpgsql stable as $$
declare
    v_function pg_catalog.pg_proc;
begin
    select own.* into v_function from pg_catalog.pg_proc as own where own.oid = p_function;
    if not found or v_function.prokind <> 'f' or v_function.proretset
        or v_function.prorettype <> 'dbos.next_call'::regtype
        or oidvectortypes(v_function.proargtypes) not in ('jsonb', 'jsonb, jsonb')
    then
        perform dbos._refuse(format(
            'function %s must take (state jsonb) or (state jsonb, message jsonb), and return '
            'dbos.next_call', p_function
        ));
    elsif v_function.proisstrict then
        perform dbos._refuse(format(
            'function %s must not be strict, since its arguments may be null', p_function
        ));
    elsif pg_is_other_temp_schema(v_function.pronamespace)
        or v_function.pronamespace = pg_my_temp_schema()
    then
        perform dbos._refuse(format('function %s must not be temporary', p_function));
    elsif not has_function_privilege(dbos._caller(), p_function, 'execute') then
        raise exception 'permission denied for function %', p_function
            using errcode = 'insufficient_privilege';
    end if;
    return v_function;
end;
$$;

-- Each work() makes the default version the latest, which would strand the workers of any other.
-- Raises: 22023.
create or replace function dbos._check_has_no_versions(p_application text)
returns void
language plpgsql stable as $$
begin
    if dbos._latest_version(p_application) <> p_application || '-default' and exists (
        select from dbos.application_versions as known where known.application_name = p_application
    ) then
        perform dbos._refuse(format(
            'application %L has versions, so SQL workflows need another application', p_application
        ));
    end if;
end;
$$;

create or replace function dbos._registry_lock(p_application text)
returns bigint
language sql immutable as $$
    select hashtextextended('dbos_pg sql workflows ' || p_application, 0);
$$;

-- True if the workflow is registered.
-- Locks: the application's registrations. Raises: DB001 if that is another role's.
create or replace function dbos._lock_sql_workflow(p_application text, p_name text)
returns boolean
language plpgsql as $$
declare
    v_role text;
begin
    -- There may be no row to lock yet.
    perform pg_advisory_xact_lock(dbos._registry_lock(p_application));
    select known.role_name into v_role
    from dbos.sql_workflows as known
    where known.application_name = p_application and known.name = p_name;

    if to_regrole(quote_ident(v_role)) is not null and not dbos._has_role(dbos._caller(), v_role)
    then
        raise exception 'workflow % is registered by role %', quote_literal(p_name),
            quote_literal(v_role)
            using errcode = 'DB001';
    end if;
    return v_role is not null;
end;
$$;

-- Safe to repeat. Raises: 22023, 42501, DB001.
create or replace function dbos.store_sql_workflow(
    name text,
    function regprocedure,
    max_attempts integer,
    retry_interval interval,
    backoff double precision,
    max_retry_interval interval,
    application text
)
returns void
language plpgsql as $$
#variable_conflict use_variable
declare
    v_function constant pg_catalog.pg_proc := dbos._checked_sql_function(function);
begin
    perform dbos._check_may_serve(
        dbos._required_name('application', application), array[dbos._required_name('name', name)]
    );
    perform dbos._back_off_ms(1, retry_interval, backoff, max_retry_interval);
    perform dbos._check_has_no_versions(application);
    if not dbos._lock_sql_workflow(application, name) and exists (
        select from dbos.workflow_types as known
        where known.application_name = application and known.name = name
    ) then
        raise exception 'workflow % is served by a worker in another language', quote_literal(name)
            using errcode = 'DB001';
    end if;

    delete from dbos.sql_workflows as known
    where known.application_name = application and known.name = name;
    insert into dbos.sql_workflows
    select
        application, name, dbos._caller(), home.nspname, v_function.proname,
        v_function.pronargs = 2,
        dbos._checked_count('max_attempts', dbos._required('max_attempts', max_attempts)),
        retry_interval, backoff, max_retry_interval
    from pg_catalog.pg_namespace as home
    where home.oid = v_function.pronamespace;

    perform dbos._register_workflow_types(application, jsonb_build_array(jsonb_build_object(
        'name', name, 'description', obj_description(function, 'pg_proc')
    )), true);
    perform dbos._audit('register', 'sql_workflow', array[name], jsonb_build_object(
        'function', function::text, 'application', application
    ));
end;
$$;
comment on function dbos.store_sql_workflow is
'The part of register_sql_workflow that needs the owner''s rights. Call that instead.';

-- Raises: 22023, 42501, DB001.
create or replace function dbos.unregister_sql_workflow(name text, application text default 'sql')
returns void
language plpgsql as $$
#variable_conflict use_variable
begin
    perform dbos._check_may_work(application);
    if not dbos._lock_sql_workflow(application, name) then
        perform dbos._refuse(format('name %L is not a SQL workflow of %L', name, application));
    end if;

    delete from dbos.sql_workflows as known
    where known.application_name = application and known.name = name;
    delete from dbos.workflow_types as known
    where known.application_name = application and known.name = name;
    perform dbos._audit(
        'unregister', 'sql_workflow', array[name], jsonb_build_object('application', application)
    );
end;
$$;
comment on function dbos.unregister_sql_workflow is
'Forgets a SQL workflow''s function. Its unfinished runs wait until it is registered again.';

-- Locks: the application's registrations, shared, so that a work() which begins does not put a
-- name back in the catalogue. Raises: 22023, 42501.
create or replace function dbos.list_sql_workflows(application text default 'sql')
returns setof dbos.sql_workflows
language plpgsql as $$
begin
    perform dbos._check_may_work(application), dbos._check_has_no_versions(application);
    perform pg_advisory_xact_lock_shared(dbos._registry_lock(application));
    return query
    select known.* from dbos.sql_workflows as known
    where known.application_name = application and known.role_name = dbos._caller()
    order by known.name;
end;
$$;
comment on function dbos.list_sql_workflows is 'The SQL workflows that this role has registered.';

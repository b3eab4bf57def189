-- Roles that reach only some workflows: a producer reads those that it enqueued, and a role may be
-- a worker of certain applications alone.

-- current_user is the owner inside a public function.
create or replace function dbos._caller()
returns text
language sql stable as $$
    select coalesce(nullif(current_setting('role'), 'none'), session_user);
$$;

-- False for a role that has been dropped.
create or replace function dbos._has_role(p_member text, p_role text)
returns boolean
language sql stable as $$
    select coalesce(pg_has_role(p_member, to_regrole(quote_ident(p_role)), 'usage'), false);
$$;

-- The functions that give results have their caller's rights, and so read the tables for a reader,
-- also from inside its own `security definer` function. For anyone else each calls its twin
-- `_granted_<name>`, which sql/grants/results.sql makes.
create or replace function dbos._reads_tables()
returns boolean
language sql stable as $$
    select has_table_privilege('dbos.waits'::regclass, 'select');
$$;

-- For a twin, which is stable, so that its read has the snapshot of this check. Raises: 42501.
create or replace function dbos._check_may_read(p_function regprocedure, p_ids text[])
returns void
language plpgsql stable as $$
declare
    v_caller constant text := dbos._caller();
    v_id text;
begin
    if not has_function_privilege(v_caller, p_function, 'execute') then
        raise exception 'permission denied for function %', p_function
            using errcode = 'insufficient_privilege';
    end if;

    -- Unless it came with the producer's level, the function was granted for all workflows.
    if not dbos._is_producer() or has_table_privilege(v_caller, 'dbos.waits', 'select') or exists (
        select from dbos.result_readers as reader
        inner join pg_catalog.pg_proc as own on reader.function_name = own.proname::text
        where own.oid = p_function and own.pronamespace = 'dbos'::regnamespace
            and dbos._has_role(v_caller, reader.role_name)
    ) then
        return;
    end if;

    select workflow.workflow_uuid into v_id
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = any(p_ids) and not dbos._has_role(v_caller, workflow.producer);
    if found then
        raise exception 'permission denied for workflow %, which role % did not enqueue',
            quote_literal(v_id), quote_literal(v_caller)
            using errcode = 'insufficient_privilege', hint = 'The reader level reads them all.';
    end if;
end;
$$;

create or replace function dbos._is_producer()
returns boolean
language sql stable as $$
    select has_function_privilege(
        dbos._caller(), 'dbos.submit_workflows(jsonb)'::regprocedure, 'execute'
    );
$$;

create or replace function dbos._is_worker_of_all()
returns boolean
language sql stable as $$
    select has_function_privilege(
        dbos._caller(), 'dbos.start_workflows(jsonb)'::regprocedure, 'execute'
    );
$$;

-- Raises: 42501.
create or replace function dbos._check_may_work(p_application text)
returns void
language plpgsql stable as $$
begin
    if dbos._is_worker_of_all() then
        return;
    end if;

    perform from dbos.worker_roles as granted
    where granted.application_name = p_application
        and dbos._has_role(dbos._caller(), granted.role_name);
    if not found then
        raise exception 'permission denied: role % is not a worker of application %',
            quote_literal(dbos._caller()), quote_nullable(p_application)
            using errcode = 'insufficient_privilege', hint = format(
                'The schema''s owner can call dbos.grant_access(%L, ''worker'', %L).',
                dbos._caller(), p_application
            );
    end if;
end;
$$;

-- Serving another application's name would take those of its workflows that name no application.
-- Raises: 42501.
create or replace function dbos._check_may_serve(p_application text, p_names text[])
returns void
language plpgsql stable as $$
declare
    v_taken record;
begin
    perform dbos._check_may_work(p_application);
    if dbos._is_worker_of_all() then
        return;
    end if;

    select known.name, known.application_name into v_taken
    from dbos.workflow_types as known
    where known.name = any(p_names)
    group by known.name, known.application_name
    having not exists (
        select from dbos.workflow_types as own
        where own.name = known.name and own.application_name = p_application
    )
    limit 1;
    if found then
        raise exception 'permission denied: workflow % belongs to application %',
            quote_literal(v_taken.name), quote_literal(v_taken.application_name)
            using errcode = 'insufficient_privilege', hint = 'Choose another name.';
    end if;
end;
$$;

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

-- The caller, if it may read only what it enqueued. Whoever else reaches a reading function was
-- granted that function, or came through one that a reader owns.
create or replace function dbos._limited_producer()
returns text
language plpgsql stable as $$
declare
    v_caller constant text := dbos._caller();
begin
    if has_table_privilege(v_caller, 'dbos.workflow_status'::regclass, 'select')
        or not has_function_privilege(
            v_caller, 'dbos.submit_workflows(jsonb)'::regprocedure, 'execute'
        )
    then
        return null;
    end if;
    perform from dbos.result_readers as reader where dbos._has_role(v_caller, reader.role_name);
    return case when not found then v_caller end;
end;
$$;

-- One of these workflows that the producer did not enqueue, or null.
create or replace function dbos._first_unreadable(p_producer text, p_ids text[])
returns text
language plpgsql stable strict as $$
begin
    return (
        select workflow.workflow_uuid from dbos.workflow_status as workflow
        where workflow.workflow_uuid = any(p_ids)
            and not dbos._has_role(p_producer, workflow.producer)
        limit 1
    );
end;
$$;

-- For stable functions, whose read then has the snapshot of this check. Raises: 42501.
create or replace function dbos._check_may_read(p_ids text[])
returns void
language plpgsql stable as $$
declare
    v_id constant text := dbos._first_unreadable(dbos._limited_producer(), p_ids);
begin
    if v_id is not null then
        raise exception 'permission denied for workflow %, which role % did not enqueue',
            quote_literal(v_id), quote_literal(dbos._caller())
            using errcode = 'insufficient_privilege', hint = 'The reader level reads them all.';
    end if;
end;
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

-- A worker for SQL workflows. It is a procedure, so it has the rights and settings of its caller.

-- The caller's workflows whose functions it can find. Raises: 22023, 42501.
create or replace function dbos._runnable_sql_workflows(p_application text)
returns dbos.sql_workflows[]
language plpgsql as $$
declare
    v_workflow dbos.sql_workflows;
    v_runnable dbos.sql_workflows[];
begin
    for v_workflow in select known.* from dbos.list_sql_workflows(p_application) as known loop
        begin
            perform dbos._sql_signature(v_workflow)::regprocedure;
            v_runnable := v_runnable || v_workflow;
        exception when undefined_function or invalid_schema_name or insufficient_privilege then
            raise warning 'workflow % is not run: %', quote_literal(v_workflow.name), sqlerrm;
        end;
    end loop;

    if v_runnable is null then
        perform dbos._refuse(
            format('role %L has no SQL workflow in application %L', current_user, p_application),
            'It runs only those that it registered, with dbos.register_sql_workflow().'
        );
    end if;
    return v_runnable;
end;
$$;

create or replace function dbos._open_sql_worker(
    p_application text, p_workflows dbos.sql_workflows[], p_queues text[]
)
returns text
language sql as $$
    -- Catching up covers the gap between two runs of a job that starts each minute.
    select dbos.open_worker(
        p_application,
        json_agg(json_build_object('name', known.name, 'description', obj_description(
            to_regprocedure(dbos._sql_signature(known)), 'pg_proc'
        ))),
        p_queues, lease => '4 seconds', catch_up => '2 minutes'
    )
    from unnest(p_workflows) as known;
$$;

create or replace function dbos._yield(p_run dbos.taken_workflow)
returns void
language plpgsql as $$
begin
    perform dbos.release_workflow(p_run.workflow_id, p_run.token, 'yielded');
exception when sqlstate 'DB004' then
    return;
end;
$$;

-- Each round makes one call. What else is due shares that call's commit, so that after a long one
-- the lease is renewed before anyone can find that it has ended. It holds one workflow at a time,
-- since any call may take hours, and others could not take what waited behind it.
-- Raises: 22023, 42501.
create or replace procedure dbos.work(
    duration interval default null, queues text[] default null, application text default 'sql'
)
language plpgsql as $$
#variable_conflict use_variable
declare
    v_started constant timestamptz := clock_timestamp();
    v_workflows dbos.sql_workflows[];
    v_names text[];
    v_worker_id text;
    v_run dbos.taken_workflow;
    v_position jsonb;
    v_turn_ends_at timestamptz;
    v_kept_alive_at timestamptz := '-infinity';
    v_may_be_drained boolean;
    v_pause double precision;
begin
    perform dbos._checked_duration('duration', dbos._to_ms(duration));
    commit;
    set transaction isolation level read committed;
    v_workflows := dbos._runnable_sql_workflows(application);
    v_names := array(select known.name from unnest(v_workflows) as known);
    v_worker_id := dbos._open_sql_worker(application, v_workflows, queues);

    loop
        commit and chain;
        perform dbos._stay_alive(v_worker_id);

        if v_run.workflow_id is not null then
            v_position :=
                dbos._advance(v_workflows[array_position(v_names, v_run.name)], v_run, v_position);
            if v_position is not null and clock_timestamp() >= v_turn_ends_at then
                perform dbos._yield(v_run);
                v_position := null;
            end if;
            v_may_be_drained := true;
            v_pause := null;
        end if;

        if clock_timestamp() >= v_kept_alive_at + interval '1 second' then
            perform dbos.keep_alive(v_worker_id);
            v_kept_alive_at := clock_timestamp();
            v_may_be_drained := true;
        end if;
        exit when clock_timestamp() - v_started >= duration;
        continue when v_position is not null;

        select taken.* into v_run from dbos.take_workflows(v_worker_id, last_steps => 3) as taken;
        v_turn_ends_at := clock_timestamp() + interval '20 milliseconds';
        if not found then
            exit when duration is null and v_may_be_drained and dbos.is_drained(v_worker_id);
            v_may_be_drained := false;
            call dbos._pause(v_pause);
        end if;
    end loop;
    perform dbos.close_worker(v_worker_id);
end;
$$;
comment on procedure dbos.work is
'Runs this role''s SQL workflows for a duration, or until all have ended. Not in a transaction.';

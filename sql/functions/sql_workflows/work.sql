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

-- Runs these in turn, a transaction for each call, and gives back the rest when p_until has come.
-- It leaves its last transaction open, so that after a long call the lease is renewed in it.
create or replace procedure dbos._run_sql_workflows(
    p_worker_id text,
    p_workflows dbos.sql_workflows[],
    p_names text[],
    p_runs dbos.taken_workflow[],
    p_until timestamptz
)
language plpgsql as $$
declare
    v_run dbos.taken_workflow;
    v_position jsonb;
    v_is_late boolean := false;
begin
    foreach v_run in array p_runs loop
        v_position := null;
        while not v_is_late loop
            commit and chain;
            perform dbos._stay_alive(p_worker_id);
            v_position :=
                dbos._advance(p_workflows[array_position(p_names, v_run.name)], v_run, v_position);
            v_is_late := clock_timestamp() >= p_until;
            if v_position is null then
                v_run := null;
                exit;
            end if;
        end loop;

        continue when v_run.workflow_id is null;
        begin
            perform dbos.release_workflow(
                v_run.workflow_id, v_run.token,
                case when v_position is null then 'handed_over' else 'yielded' end
            );
        exception when sqlstate 'DB004' then
            null;
        end;
    end loop;
end;
$$;

-- Commits after each call. Raises: 22023, 42501.
create or replace procedure dbos.work(
    duration interval default null, queues text[] default null, application text default 'sql'
)
language plpgsql as $$
#variable_conflict use_variable
declare
    v_started constant timestamptz := clock_timestamp();
    -- How long some workflows have the worker before others get their turn.
    v_turn constant interval := '250 milliseconds';
    v_workflows dbos.sql_workflows[];
    v_names text[];
    v_worker_id text;
    v_runs dbos.taken_workflow[];
    v_most integer := 1;
    v_turn_ends_at timestamptz;
    v_kept_alive_at timestamptz := '-infinity';
    v_may_be_drained boolean := true;
    v_pause double precision;
begin
    perform dbos._checked_duration('duration', dbos._to_ms(duration));
    commit;
    set transaction isolation level read committed;
    v_workflows := dbos._runnable_sql_workflows(application);
    v_names := array(select known.name from unnest(v_workflows) as known);
    -- Catching up covers the gap between two runs of a job that starts each minute.
    v_worker_id := dbos.open_worker(
        application,
        (
            select json_agg(json_build_object('name', known.name, 'description', obj_description(
                to_regprocedure(dbos._sql_signature(known)), 'pg_proc'
            )))
            from unnest(v_workflows) as known
        ),
        queues, lease => '4 seconds', catch_up => '2 minutes'
    );

    loop
        if clock_timestamp() >= v_kept_alive_at + interval '1 second' then
            perform dbos.keep_alive(v_worker_id);
            v_kept_alive_at := clock_timestamp();
            v_may_be_drained := true;
        end if;
        commit and chain;
        perform dbos._stay_alive(v_worker_id);
        exit when dbos._is_time_up(v_started, duration);

        v_runs := array(
            select taken from dbos.take_workflows(v_worker_id, v_most, last_steps => 3) as taken
        );
        if cardinality(v_runs) > 0 then
            v_turn_ends_at := clock_timestamp() + v_turn;
            call dbos._run_sql_workflows(v_worker_id, v_workflows, v_names, v_runs, v_turn_ends_at);
            -- Quick workflows share a claim. Slow ones are left where other workers can take them.
            v_most := case
                when clock_timestamp() < v_turn_ends_at then least(2 * cardinality(v_runs), 64)
                else 1
            end;
            v_may_be_drained := true;
            v_pause := null;
        else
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

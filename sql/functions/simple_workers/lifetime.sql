-- The short path: a worker of one workflow at a time, whose payloads are JSON. Each function is a
-- few calls of the full protocol, and checks that the caller may work the application.

-- Raises: 42501, DB003.
create or replace function dbos._own_worker(p_worker_id text)
returns dbos.worker_leases
language plpgsql as $$
declare
    v_worker constant dbos.worker_leases := dbos._unlocked_worker(p_worker_id);
begin
    perform dbos._check_may_work(v_worker.application_name);
    return v_worker;
end;
$$;

-- Each workflow as register_worker takes it. Raises: 22023.
create or replace function dbos._described_workflows(p_workflows json)
returns jsonb
language plpgsql as $$
begin
    if json_typeof(p_workflows) is distinct from 'array' or json_array_length(p_workflows) = 0 then
        perform dbos._refuse('workflows must be a JSON array of names, such as ["resize"]');
    end if;
    return (
        select jsonb_agg(case
            when json_typeof(given.workflow) <> 'object'
                then jsonb_build_object('name', given.workflow)
            -- As text, since jsonb would reorder their properties.
            else given.workflow::jsonb - '{class_name,config_name,is_async}'::text[]
                || jsonb_build_object(
                    'arguments_schema', given.workflow ->> 'arguments_schema',
                    'result_schema', given.workflow ->> 'result_schema'
                )
        end)
        from json_array_elements(p_workflows) as given (workflow)
    );
end;
$$;

-- Locks: as register_worker. Raises: 22023, 42501.
create or replace function dbos.open_worker(
    application text,
    workflows json,
    queues text[] default null,
    version text default null,
    lease interval default '20 seconds',
    catch_up interval default '0'
)
returns text
language plpgsql as $$
declare
    v_id constant text := gen_random_uuid();
    v_workflows constant jsonb := dbos._described_workflows(workflows);
    v_since constant bigint :=
        dbos._now_ms() - dbos._checked_duration('catch_up', coalesce(dbos._to_ms(catch_up), 0));
begin
    perform dbos._check_may_serve(
        dbos._required_name('application', application),
        dbos._text_array(jsonb_path_query_array(v_workflows, '$[*].name'))
    );
    -- Its history comes in one form, whatever the log's format.
    perform dbos.register_worker(
        v_id, application, v_workflows, version, queues,
        lease => lease, host => host(inet_client_addr()), log_format => 3
    );

    update dbos.worker_leases as worker
    -- Only a worker that has the same workflows has been firing their schedules.
    set present_since = least(v_since, (
            select min(peer.present_since) from dbos.worker_leases as peer
            where peer.application_name = worker.application_name and peer.worker_id <> v_id
                and peer.sync_workflows @> worker.sync_workflows and dbos._is_alive(peer)
        )),
        -- The sessions under this name are ended with the worker, and a client chooses its own.
        connection_name = null
    where worker.worker_id = v_id;
    return v_id;
end;
$$;
comment on function dbos.open_worker is
'Registers a simple worker, and returns its id. workflows is a JSON array of names.';

-- Fires what is due of the schedules whose workflows this worker has.
create or replace function dbos._fire_own_schedules(p_worker dbos.worker_leases)
returns void
language plpgsql as $$
begin
    perform dbos.fire_schedule(dbos._with_ticks(due.span))
    from jsonb_array_elements(dbos._spans_due_since(
        p_worker.application_name, dbos._now_ms(), p_worker.present_since, p_worker.sync_workflows
    )::jsonb) as due (span);
end;
$$;

-- Safe to repeat.
-- Locks: as heartbeat, keep_house and fire_schedule. Raises: 42501, DB003.
create or replace function dbos.keep_alive(worker_id text, runs jsonb default '{}')
returns table (workflow_id text, token text, state text)
language plpgsql as $$
#variable_conflict use_variable
declare
    v_worker constant dbos.worker_leases := dbos._own_worker(worker_id);
begin
    if jsonb_typeof(runs) <> 'object' then
        perform dbos._refuse('runs must be a JSON object, with a token for each workflow id');
    end if;
    -- First, so that a run whose deadline has passed is told now.
    perform dbos._do_chores(v_worker.application_name, dbos._now_ms());
    return query
    select beat.workflow_id, beat.token, beat.state
    from dbos.heartbeat(worker_id, coalesce(runs, '{}')) as beat
    where beat.state <> 'unreported';

    perform dbos._fire_own_schedules(dbos._live_worker(worker_id));
end;
$$;
comment on function dbos.keep_alive is
'A simple worker''s call of each second: its lease, takeover, deadlines and schedules.';

-- Safe to repeat. Raises: 42501.
create or replace function dbos.close_worker(worker_id text)
returns void
language plpgsql as $$
#variable_conflict use_variable
begin
    perform dbos._check_may_work(worker.application_name)
    from dbos.worker_leases as worker
    where worker.worker_id = worker_id;
    perform dbos.retire_worker(worker_id);
end;
$$;
comment on function dbos.close_worker is
'Ends a simple worker''s lease, and frees its workflows for others at once.';

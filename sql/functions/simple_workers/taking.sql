-- Giving workflows to a simple worker.

-- Null p_last is all of them.
create or replace function dbos._steps_as_json(p_id text, p_last integer)
returns json
language plpgsql stable as $$
begin
    return (
        select coalesce(json_agg(json_build_object(
            'step_id', step.function_id, 'name', step.function_name,
            'output', dbos._to_json(step.output), 'error', dbos._to_json(step.error)
        ) order by step.function_id), '[]')
        from (
            select stored.* from dbos.operation_outputs as stored
            where stored.workflow_uuid = p_id
            order by stored.function_id desc
            limit p_last
        ) as step
    );
end;
$$;

-- Parks a claimed workflow that a simple worker cannot read, or suspends one whose step is still
-- backing off, as after a resume. True if it did either.
create or replace function dbos._set_aside(p_row dbos.workflow_status, p_last_steps integer)
returns boolean
language plpgsql as $$
declare
    v_id constant text := p_row.workflow_uuid;
    v_most constant bigint := 256 * 1024 * 1024;
    v_step_id integer;
begin
    if p_row.serialization <> 'portable_json' then
        perform dbos._park(v_id, format(
            'its input is in the format %L, and its worker reads only JSON', p_row.serialization
        ));
        return true;
    elsif p_last_steps is null and dbos._history_bytes(v_id, v_most) > v_most then
        perform dbos._park(
            v_id, 'its input and history are over 256 MiB, which is the limit for a simple worker'
        );
        return true;
    end if;

    select failed.function_id into v_step_id
    from dbos.step_failures as failed
    where failed.workflow_uuid = v_id and failed.retry_at > dbos._now_ms()
        and p_row.cancel_state is null;
    if not found then
        return false;
    end if;
    perform dbos._suspend_for(v_id, v_step_id, 'retry');
    return true;
end;
$$;

-- Safe to repeat: the same claim_id gives the same workflows again, and takes no more.
-- Locks: as claim_workflows. Raises: 22023, 42501, DB003.
create or replace function dbos.take_workflows(
    worker_id text,
    max_workflows integer default 1,
    claim_id text default null,
    last_steps integer default null
)
returns setof dbos.taken_workflow
language plpgsql as $$
declare
    v_worker constant dbos.worker_leases := dbos._own_worker(worker_id);
    v_token constant text := worker_id || ':'
        || coalesce(dbos._checked_name('claim_id', claim_id), gen_random_uuid()::text);
    v_most constant integer :=
        dbos._checked_count('max_workflows', dbos._required('max_workflows', max_workflows));
    v_last constant integer := dbos._checked_count('last_steps', last_steps);
    v_row dbos.workflow_status;
begin
    perform dbos._claim_once(v_worker, v_token, array[v_most, 0], dbos._now_ms());

    for v_row in
        select claimed.* from dbos._held_by(v_token) as claimed
        order by claimed.priority, claimed.created_at, claimed.arrival
    loop
        continue when dbos._set_aside(v_row, v_last);
        return query
        select
            v_row.workflow_uuid, v_token, v_row.name, coalesce(dbos._to_json(kept.input), '{}'),
            dbos._steps_as_json(v_row.workflow_uuid, v_last),
            nullif(dbos._to_timestamp(v_row.workflow_deadline_epoch_ms), 'infinity'),
            v_row.cancel_state is not null, v_row.context
        from dbos._input_of(v_row.workflow_uuid, v_row.inputs) as kept (input);
    end loop;
end;
$$;
comment on function dbos.take_workflows is
'Gives a simple worker workflows to run, with their inputs and recorded steps. It does not wait.';

-- Commits between looks. Raises: 22023, 42501, DB003.
create or replace procedure dbos.take_workflow(
    worker_id text,
    timeout interval default '30 seconds',
    claim_id text default null,
    inout workflow_id text default null,
    inout token text default null,
    inout name text default null,
    inout input json default null,
    inout steps json default null,
    inout deadline timestamptz default null,
    inout cancel_requested boolean default null,
    inout context jsonb default null
)
language plpgsql as $$
#variable_conflict use_variable
declare
    v_started constant timestamptz := clock_timestamp();
    v_kept_alive_at timestamptz := v_started;
    v_pause double precision;
begin
    commit;
    set transaction isolation level read committed;
    loop
        select
            taken.workflow_id, taken.token, taken.name, taken.input, taken.steps, taken.deadline,
            taken.cancel_requested, taken.context
        into workflow_id, token, name, input, steps, deadline, cancel_requested, context
        from dbos.take_workflows(worker_id, 1, claim_id) as taken;
        exit when dbos._is_time_up(v_started, timeout) or workflow_id is not null;

        call dbos._pause(v_pause);
        -- A worker with one connection cannot do this itself meanwhile.
        if dbos._is_time_up(v_kept_alive_at, '1 second') then
            perform dbos.keep_alive(worker_id);
            v_kept_alive_at := clock_timestamp();
            commit and chain;
        end if;
    end loop;
end;
$$;
comment on procedure dbos.take_workflow is
'Waits for one workflow to run. All is null if time is up. Not for use in a transaction.';

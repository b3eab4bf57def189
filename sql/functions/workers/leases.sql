-- Workers and their leases. Leases use the real clock, so that advancing ours kills no worker.

create or replace function dbos._unknown_worker(p_worker_id text)
returns void
language plpgsql as $$
begin
    raise exception 'worker_id % is not registered, or its lease has ended',
        quote_nullable(p_worker_id)
        using errcode = 'DB003', hint = 'Register the worker again, under a new id.';
end;
$$;

-- A live worker, for a poll, which must write nothing. Raises: DB003.
create or replace function dbos._unlocked_worker(p_worker_id text)
returns dbos.worker_leases
language plpgsql as $$
declare
    v_worker dbos.worker_leases;
begin
    select worker.* into v_worker
    from dbos.worker_leases as worker
    where worker.worker_id = p_worker_id and not worker.is_dead;
    if not found then
        perform dbos._unknown_worker(p_worker_id);
    end if;
    return v_worker;
end;
$$;

-- Raises: DB003 if the worker is unknown or was judged dead.
-- Locks: the worker's key, so that it is not forgotten while it takes on work.
create or replace function dbos._live_worker(p_worker_id text)
returns dbos.worker_leases
language plpgsql as $$
declare
    v_worker dbos.worker_leases;
begin
    select worker.* into v_worker
    from dbos.worker_leases as worker
    where worker.worker_id = p_worker_id and not worker.is_dead
    for key share;

    if not found then
        perform dbos._unknown_worker(p_worker_id);
    end if;
    return v_worker;
end;
$$;

-- Records the workflows that an application serves, and gives them checked and keyed.
create or replace function dbos._register_workflow_types(
    p_application text, p_workflows jsonb, p_is_latest boolean
)
returns table (key text, is_async boolean, max_recovery_attempts integer)
language plpgsql as $$
declare
    v_type record;
    v_previous_key text;
begin
    if jsonb_typeof(p_workflows) is distinct from 'array' then
        perform dbos._refuse('workflows must be a JSON array, such as [{"name": "checkout"}]');
    end if;

    for v_type in
        select given.*
        from jsonb_to_recordset(p_workflows) as given (
            name text, class_name text, config_name text, is_async boolean,
            max_recovery_attempts integer, description text, arguments_schema text,
            result_schema text, parameters jsonb
        )
        order by given.name, given.class_name, given.config_name
    loop
        perform
            dbos._required_name('workflow name', v_type.name),
            dbos._checked_label('class_name', v_type.class_name),
            dbos._checked_label('config_name', v_type.config_name);
        -- They share an index row, which holds about 2,700 bytes.
        perform dbos._checked_text(
            'workflow name, class_name, config_name and application together',
            concat(v_type.name, v_type.class_name, v_type.config_name, p_application), 2600
        );

        insert into dbos.workflow_types (
            name, class_name, config_name, application_name,
            description, arguments_schema, result_schema, parameters, parameters_version
        )
        values (
            v_type.name, coalesce(v_type.class_name, ''), coalesce(v_type.config_name, ''),
            p_application,
            v_type.description, v_type.arguments_schema, v_type.result_schema,
            dbos._checked_parameters(v_type.parameters),
            case when p_is_latest then dbos._latest_version(p_application) end
        )
        on conflict (name, class_name, config_name, application_name) do update
        set description = excluded.description,
            arguments_schema = excluded.arguments_schema,
            result_schema = excluded.result_schema,
            parameters = excluded.parameters,
            parameters_version = excluded.parameters_version
        where p_is_latest;

        key := dbos._workflow_key(v_type.name, v_type.class_name, v_type.config_name);
        if key = v_previous_key then
            perform dbos._refuse(format(
                'workflows lists %s twice',
                dbos._workflow_title(v_type.name, v_type.class_name, v_type.config_name)
            ));
        elsif v_type.max_recovery_attempts < 0 then
            perform dbos._refuse('max_recovery_attempts must not be negative');
        end if;
        v_previous_key := key;
        is_async := coalesce(v_type.is_async, false);
        max_recovery_attempts := coalesce(v_type.max_recovery_attempts, 100);
        return next;
    end loop;
end;
$$;

-- Safe to repeat.
-- Locks: the application's version, its workflow types, then rows of executor_id that are free.
-- Raises: 22023, DB003.
create or replace function dbos.register_worker(
    worker_id text,
    application text,
    workflows jsonb,
    version text default null,
    queues text[] default null,
    executor_id text default null,
    lease interval default '20 seconds',
    host text default null,
    pid integer default null,
    log_format integer default 1
)
returns text
language plpgsql as $$
#variable_conflict use_variable
declare
    v_version constant text := dbos._checked_name(
        case when version is null then 'application with "-default"' else 'version' end,
        coalesce(version, dbos._required_name('application', application) || '-default')
    );
begin
    if dbos._required_name('worker_id', worker_id) ~ ':' then
        perform dbos._refuse('worker_id must not contain a colon');
    elsif dbos._required('lease', lease) <= interval '0' then
        perform dbos._refuse('lease must be positive');
    end if;
    perform dbos._required_name('queues', queue.name) from unnest(queues) as queue (name);
    -- A launch that freezes before its commit must not hold up every other.
    perform set_config('idle_in_transaction_session_timeout', '5s', true);
    perform dbos._notice_restart();
    perform dbos._register_version(
        dbos._required_name('application', application), v_version, version is null
    );

    insert into dbos.worker_leases (
        worker_id, executor_id, application_name, application_version, queue_names,
        sync_workflows, async_workflows, recovery_limits,
        host, pid, connection_name, started_at, lease, renewed_at, present_since, log_format
    )
    select
        worker_id, coalesce(dbos._checked_name('executor_id', executor_id), worker_id),
        application, v_version, queues,
        coalesce(array_agg(served.key) filter (where not served.is_async), '{}'),
        coalesce(array_agg(served.key) filter (where served.is_async), '{}'),
        coalesce(jsonb_object_agg(served.key, served.max_recovery_attempts), '{}'),
        host, pid, substring(current_setting('application_name') from 'dbos_pg [0-9a-f]{16}$'),
        clock_timestamp(), lease, clock_timestamp(),
        -- The workers that this one relieves may leave before they have fired what is due.
        coalesce(dbos._present_since(application), dbos._now_ms()),
        dbos._checked_count('log_format', dbos._required('log_format', log_format))
    from dbos._register_workflow_types(
        application, workflows, v_version = dbos._latest_version(application)
    ) as served
    on conflict do nothing;

    -- The id of a worker that was judged dead cannot be revived.
    perform dbos._live_worker(worker_id);

    if executor_id is not null then
        perform dbos._recover_executors(array[executor_id], application);
    end if;
    return v_version;
end;
$$;
comment on function dbos.register_worker is
'Gives a worker a lease, and returns its version. workflows is like [{"name": "checkout"}].';

-- The session that holds this lock is the worker's sign of life. Not for use through a pooler.
-- Locks: other workers, skipping the busy ones.
create or replace function dbos.attach_worker(worker_id text)
returns boolean
language sql as $$
    select dbos._notice_lost_session(worker_id);
    select pg_try_advisory_lock(dbos._worker_lock(worker_id));
$$;
comment on function dbos.attach_worker is
'Ties a worker to this session, so that its death is noticed in seconds.';

-- Safe to repeat.
-- Locks: this worker, then other workers and their rows, skipping the busy ones. Raises: DB003.
create or replace function dbos.heartbeat(
    worker_id text, runs jsonb default '{}', is_attached boolean default false
)
returns table (workflow_id text, token text, state text)
language plpgsql as $$
#variable_conflict use_variable
declare
    v_last_heard_at timestamptz;
    v_judge dbos.worker_leases;
begin
    perform dbos._notice_restart();
    v_judge := dbos._live_worker(worker_id);

    -- This comes first, so that a wait for the table does not age the renewal before it commits.
    return query
    select run.key, run.value, coalesce((
        select case
            when dbos._is_held(workflow.status, workflow.owner_xid, run.value) then case
                when dbos._is_cancel_unheard(workflow.cancel_state) then 'cancelling'
                else 'held'
            end
            when workflow.end_reason
                in (dbos._deadline_reason(), dbos._grace_reason(workflow.cancel_state))
                then 'expired'
        end
        from dbos.workflow_status as workflow
        where workflow.workflow_uuid = run.key
    ), 'lost') as found_state
    from jsonb_each_text(runs) as run
    union all
    select owned.workflow_uuid, owned.owner_xid, 'unreported'
    from dbos._owned_by(worker_id) as owned
    where runs ->> owned.workflow_uuid is distinct from owned.owner_xid;

    select max(worker.renewed_at) into v_last_heard_at from dbos.worker_leases as worker;

    update dbos.worker_leases as worker
    set renewed_at = clock_timestamp(),
        heard_at = clock_timestamp(),
        present_since = case
            when dbos._lease_has_ended(worker) then dbos._now_ms()
            else coalesce(worker.present_since, dbos._now_ms())
        end,
        holds_lock = coalesce(is_attached, false),
        disconnected_at = null
    where worker.worker_id = worker_id;

    -- A queue of notifications that has filled stays full until someone asks how full it is.
    perform pg_notification_queue_usage();

    perform dbos._notice_silence(v_judge, v_last_heard_at);
    -- A busy one was skipped, and may be free by now.
    if not exists (select from dbos._silenced_peers(v_judge, v_last_heard_at)) then
        perform dbos._judge_workers(worker_id);
    end if;
    perform dbos._try_suspects(dbos._live_worker(worker_id));
end;
$$;
comment on function dbos.heartbeat is
'Renews a lease and takes over from dead workers. Says which runs ({id: token}) are still held.';

-- Safe to repeat.
-- Locks: the worker, then its rows, skipping the busy ones, which another worker frees later.
create or replace function dbos.retire_worker(worker_id text)
returns void
language plpgsql as $$
#variable_conflict use_variable
begin
    update dbos.worker_leases as worker set is_dead = true, is_examined = true
    where worker.worker_id = worker_id;
    perform dbos._bury_worker(worker_id, false);
end;
$$;
comment on function dbos.retire_worker is
'Ends a lease, and frees the worker''s workflows for others without counting an attempt.';

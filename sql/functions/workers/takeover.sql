-- Finding dead workers and freeing their workflows. Only registered workers are ever judged.

create or replace function dbos._worker_lock(p_worker_id text)
returns bigint
language sql immutable as $$
    select hashtextextended('dbos_pg worker ' || p_worker_id, 0);
$$;

-- A worker that is itself a session sends no heartbeat during a long call. So its lease does not
-- end during a transaction that has called this.
create or replace function dbos._stay_alive(p_worker_id text)
returns void
language plpgsql as $$
begin
    perform pg_advisory_xact_lock(dbos._worker_lock('call:' || p_worker_id));
    perform set_config('dbos.calling_worker', p_worker_id, true);
end;
$$;

-- Subtracts, since adding one worker's huge lease would overflow in every other's heartbeat.
create or replace function dbos._lease_has_ended(p_worker dbos.worker_leases)
returns boolean
language sql as $$
    select case when clock_timestamp() - p_worker.renewed_at > p_worker.lease then
        -- A session does not find its own lock in the way.
        current_setting('dbos.calling_worker', true) is distinct from p_worker.worker_id
        and not dbos._is_attached('call:' || p_worker.worker_id)
    else false end;
$$;

create or replace function dbos._is_attached(p_worker_id text)
returns boolean
language sql as $$
    select case
        when pg_try_advisory_lock_shared(dbos._worker_lock(p_worker_id))
            then not pg_advisory_unlock_shared(dbos._worker_lock(p_worker_id))
        else true
    end;
$$;

-- After a restart or a promotion every connection is gone, so every lease starts again.
-- Locks: the epoch, then all workers.
create or replace function dbos._notice_restart()
returns void
language plpgsql as $$
begin
    insert into dbos.server_epoch (server_started_at) values (pg_postmaster_start_time())
    on conflict do nothing;

    if found then
        delete from dbos.server_epoch as epoch
        where epoch.server_started_at <> pg_postmaster_start_time();
        update dbos.worker_leases as worker
        set renewed_at = clock_timestamp(),
            present_since =
                case when not dbos._lease_has_ended(worker) then worker.present_since end,
            holds_lock = false,
            disconnected_at = null
        where not worker.is_dead;
    end if;
end;
$$;

-- Frees a dead worker's rows, and forgets the worker once it has none.
-- Locks: those rows, then the worker, skipping what is busy.
create or replace function dbos._bury_worker(p_worker_id text, p_counts_as_attempt boolean)
returns void
language plpgsql as $$
declare
    v_ids constant text[] := array(
        select owned.workflow_uuid
        from dbos._owned_by(p_worker_id) as owned
        where dbos._fence(owned.workflow_uuid, owned.owner_xid) = 'done'
    );
begin
    if p_counts_as_attempt then
        perform dbos._examine_death(worker, v_ids)
        from dbos.worker_leases as worker
        where worker.worker_id = p_worker_id;
    else
        perform dbos._disown(v_ids, false);
    end if;

    -- A claim in flight holds the worker's key, and its rows cannot be seen yet.
    perform from dbos.worker_leases as worker
    where worker.worker_id = p_worker_id
    for update skip locked;

    if found and not exists (select from dbos._owned_by(p_worker_id)) then
        delete from dbos.worker_leases as worker where worker.worker_id = p_worker_id;
    end if;
end;
$$;

-- A frozen worker may be in the middle of a transaction, holding what its successor needs.
create or replace function dbos._end_transactions_of(p_connection_name text)
returns void
language plpgsql as $$
begin
    perform pg_terminate_backend(backend.pid)
    from pg_catalog.pg_stat_activity as backend
    where strpos(backend.application_name, p_connection_name) > 0
        and backend.datname = current_database()
        -- A step's name goes on. It can hold locks without having written.
        and (
            backend.backend_xid is not null
            or strpos(backend.application_name, p_connection_name || ' ') > 0
        )
        and backend.pid <> pg_backend_pid();
exception when insufficient_privilege then
    -- Another role's sessions are left to their own timeouts.
    return;
end;
$$;

-- A worker is dead when its lease has ended, or its session has been gone for a grace that
-- outlasts one heartbeat, in which a live worker would have come back.
-- Locks: other workers, then their rows, skipping what is busy.
create or replace function dbos._judge_workers(p_judge_id text)
returns void
language plpgsql as $$
declare
    v_suspect dbos.worker_leases;
begin
    for v_suspect in
        select worker.*
        from dbos.worker_leases as worker
        where worker.worker_id <> p_judge_id
            and (
                worker.is_dead
                or dbos._lease_has_ended(worker)
                or (worker.holds_lock and not dbos._is_attached(worker.worker_id))
            )
        for no key update skip locked
    loop
        if v_suspect.is_dead then
            perform dbos._bury_worker(v_suspect.worker_id, true);
        elsif dbos._lease_has_ended(v_suspect)
            or v_suspect.disconnected_at + interval '1.8 seconds' < clock_timestamp()
        then
            update dbos.worker_leases as worker set is_dead = true
            where worker.worker_id = v_suspect.worker_id;
            perform dbos._end_transactions_of(v_suspect.connection_name);
            perform dbos._bury_worker(v_suspect.worker_id, true);
        elsif v_suspect.disconnected_at is null then
            update dbos.worker_leases as worker set disconnected_at = clock_timestamp()
            where worker.worker_id = v_suspect.worker_id;
        end if;
    end loop;
end;
$$;

create or replace function dbos._is_alive(p_worker dbos.worker_leases)
returns boolean
language sql as $$
    select not p_worker.is_dead
        and not dbos._lease_has_ended(p_worker)
        and (
            not p_worker.holds_lock or pg_is_in_recovery() or dbos._is_attached(p_worker.worker_id)
        );
$$;

-- Frees the rows of these executors that no live worker holds, and gives their ids.
-- Locks: those rows, then their dead workers, skipping what is busy.
create or replace function dbos._recover_executors(p_executor_ids text[], p_application text)
returns text[]
language plpgsql as $$
declare
    v_orphans text[];
    v_worker dbos.worker_leases;
begin
    v_orphans := array(
        select workflow.workflow_uuid
        from dbos.workflow_status as workflow
        where workflow.status = 'PENDING'
            and workflow.executor_id = any(p_executor_ids)
            and coalesce(workflow.application_name = p_application, true)
            -- An official worker holds no lease, and never finds a row again once it is freed.
            and not dbos._is_official(workflow.application_name)
            and not exists (
                select from dbos.worker_leases as worker
                where worker.worker_id = split_part(workflow.owner_xid, ':', 1)
                    and dbos._is_alive(worker)
            )
        for no key update skip locked
    );
    for v_worker in
        select worker.* from dbos.worker_leases as worker
        where worker.executor_id = any(p_executor_ids) and not dbos._is_alive(worker)
            and coalesce(worker.application_name = p_application, true)
        for no key update skip locked
    loop
        perform dbos._examine_death(v_worker, array(
            select owned.workflow_uuid from dbos._owned_by(v_worker.worker_id) as owned
            intersect
            select unnest(v_orphans)
        ));
    end loop;
    perform dbos._disown(
        array(
            select workflow.workflow_uuid from dbos.workflow_status as workflow
            where workflow.workflow_uuid = any(v_orphans) and workflow.status = 'PENDING'
                and workflow.executor_id is not null
        ),
        true
    );
    return v_orphans;
end;
$$;

-- Locks: those rows, skipping the busy ones.
create or replace function dbos.recover_workflows(
    executor_ids text[], application text default null
)
returns setof text
language plpgsql as $$
declare
    v_ids constant text[] :=
        dbos._recover_executors(dbos._required('executor_ids', executor_ids), application);
begin
    perform dbos._audit('recover', 'workflow', v_ids);
    return query select unnest(v_ids);
end;
$$;
comment on function dbos.recover_workflows is
'Frees the PENDING workflows of these executors that no live worker holds, and returns their ids.';

-- Claiming PENDING rows that have no owner: recovered, handed over, woken or started elsewhere.
-- They lie in lanes, so that a claim never reads rows that it has no code or no room for.

-- Rows with no application or no version share lane 0.
-- workflow_status_ownerless_idx repeats the expression.
create or replace function dbos._lane(p_application text, p_version text, p_key text)
returns integer
language sql immutable as $$
    select coalesce(hashtext(p_application || E'\x1f' || p_version || E'\x1f' || p_key), 0);
$$;

create or replace function dbos._lanes_of(p_worker dbos.worker_leases, p_keys text[])
returns setof integer
language sql immutable as $$
    select dbos._lane(p_worker.application_name, p_worker.application_version, served.key)
    from unnest(p_keys || null::text) as served (key);
$$;

-- When the first row of a lane after p_after is due. A set, so that the planner inlines it.
create or replace function dbos._next_wake_at(p_lane integer, p_after bigint)
returns setof bigint
language sql stable as $$
    select coalesce(workflow.wake_at, 0)
    from dbos.workflow_status as workflow
    where workflow.status = 'PENDING'
        and workflow.owner_xid is null and workflow.executor_id is null
        and dbos._lane(
            workflow.application_name, workflow.application_version,
            dbos._workflow_key(workflow.name, workflow.class_name, workflow.config_name)
        ) = p_lane
        and coalesce(workflow.wake_at, 0) > p_after
    order by coalesce(workflow.wake_at, 0), workflow.arrival
    limit 1;
$$;

create or replace function dbos._partition_has_room(
    p_queue_name text, p_partition_key text, p_worker_id text
)
returns boolean
language plpgsql stable as $$
begin
    return p_partition_key is null or coalesce((
        select dbos._worker_allowance(queue, p_partition_key, p_worker_id) > 0
        from dbos.queues as queue
        where queue.name = p_queue_name
    ), true);
end;
$$;

-- Takes the due rows of a lane that are on p_capped_queues or, without p_is_capped, on no such.
create or replace function dbos._take_ownerless(
    p_lane integer,
    p_capped_queues text[],
    p_is_capped boolean,
    p_worker dbos.worker_leases,
    p_is_latest boolean,
    p_token text,
    p_room integer[],
    p_share integer
)
returns integer[]
language plpgsql as $$
declare
    v_keys constant text[] := dbos._keys_with_room(p_worker, p_room);
    v_now constant bigint := dbos._now_ms();
    v_candidates refcursor;
begin
    open v_candidates for
    select
        workflow.workflow_uuid,
        dbos._workflow_key(workflow.name, workflow.class_name, workflow.config_name),
        workflow.recovery_attempts
    from dbos.workflow_status as workflow
    where workflow.status = 'PENDING'
        and workflow.owner_xid is null and workflow.executor_id is null
        and dbos._lane(
            workflow.application_name, workflow.application_version,
            dbos._workflow_key(workflow.name, workflow.class_name, workflow.config_name)
        ) = p_lane
        and coalesce(workflow.wake_at, 0) <= v_now
        and coalesce(workflow.workflow_deadline_epoch_ms > v_now, true)
        and coalesce(
            workflow.queue_name = any(p_worker.queue_names || dbos._internal_queue())
            or p_worker.queue_names is null,
            true
        )
        and dbos._suits(workflow, p_worker, v_keys, p_is_latest)
        and case
            when not p_is_capped then coalesce(workflow.queue_name <> all(p_capped_queues), true)
            when workflow.queue_name = any(p_capped_queues) then dbos._partition_has_room(
                workflow.queue_name, workflow.queue_partition_key, p_worker.worker_id
            )
        end
    order by coalesce(workflow.wake_at, 0), workflow.arrival
    for no key update skip locked;

    return dbos._take(v_candidates, p_worker, p_token, p_room, p_share);
end;
$$;

-- These rows have their slots under every limit but the per-worker ones. Rows of queues with such
-- a cap are taken one by one, so that each count is exact.
create or replace function dbos._claim_ownerless(
    p_lane integer,
    p_worker dbos.worker_leases,
    p_is_latest boolean,
    p_token text,
    p_room integer[],
    p_share integer
)
returns integer[]
language plpgsql as $$
declare
    v_floor constant integer := dbos._slots_in(p_room) - p_share;
    v_capped text[];
    v_before integer[];
begin
    if not dbos._has_room_for_lane(p_worker, p_room, p_lane) then
        return p_room;
    end if;

    v_capped := array(
        select queue.name from dbos.queues as queue
        where num_nonnulls(queue.worker_concurrency, queue.partition_worker_concurrency) > 0
    );
    p_room := dbos._take_ownerless(
        p_lane, v_capped, false, p_worker, p_is_latest, p_token, p_room, p_share
    );

    while cardinality(v_capped) > 0 and dbos._slots_in(p_room) > v_floor
        and p_room is distinct from v_before and dbos._has_room_for_lane(p_worker, p_room, p_lane)
    loop
        v_before := p_room;
        v_capped := array(
            select queue.name from dbos.queues as queue
            where queue.name = any(v_capped)
                and coalesce(dbos._worker_allowance(queue, null, p_worker.worker_id) > 0, true)
        );
        exit when cardinality(v_capped) = 0;
        p_room := dbos._take_ownerless(
            p_lane, v_capped, true, p_worker, p_is_latest, p_token, p_room, 1
        );
    end loop;
    return p_room;
end;
$$;

create or replace function dbos._has_room_for_lane(
    p_worker dbos.worker_leases, p_room integer[], p_lane integer
)
returns boolean
language plpgsql immutable as $$
declare
    v_keys constant text[] := dbos._keys_with_room(p_worker, p_room);
begin
    perform from dbos._lanes_of(p_worker, v_keys) as lane (id) where lane.id = p_lane;
    return found and cardinality(v_keys) > 0;
end;
$$;

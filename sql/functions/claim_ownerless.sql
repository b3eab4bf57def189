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
    v_keys constant text[] := dbos._keys_with_room(p_worker, p_room);
    v_now constant bigint := dbos._now_ms();
    v_candidates refcursor;
begin
    perform from dbos._lanes_of(p_worker, v_keys) as lane (id) where lane.id = p_lane;
    if not found then
        return p_room;
    end if;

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
    order by coalesce(workflow.wake_at, 0), workflow.arrival
    for no key update skip locked;

    return dbos._take(v_candidates, p_worker, p_token, p_room, p_share);
end;
$$;

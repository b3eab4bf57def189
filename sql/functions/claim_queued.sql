-- The {priority, created_at} at which a queue's rows of these workflows begin, and how many there
-- are, counting up to p_limit of each. Starting there and stopping after so many spares a claim
-- the backlog that it has no code or no room for.
create or replace function dbos._survey_queue(
    p_queue_name text, p_keys text[], p_limit integer, out first_place bigint[], out waiting bigint
)
language plpgsql stable as $$
begin
    select min(head.place), count(*) into first_place, waiting
    from unnest(p_keys) as wanted (key)
    cross join lateral (
        select array[workflow.priority, workflow.created_at]
        from dbos.workflow_status as workflow
        where workflow.status = 'ENQUEUED'
            and workflow.queue_name = p_queue_name
            -- A range, not an equality, so that the order leaves the planner no other index.
            and hashtext(
                dbos._workflow_key(workflow.name, workflow.class_name, workflow.config_name)
            ) between hashtext(wanted.key) and hashtext(wanted.key)
        order by
            hashtext(dbos._workflow_key(workflow.name, workflow.class_name, workflow.config_name)),
            workflow.priority,
            workflow.created_at
        limit p_limit
    ) as head (place);
end;
$$;

create or replace function dbos._claim_queued(
    p_queue_name text,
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
    v_first bigint[];
    v_waiting bigint;
    v_candidates refcursor;
begin
    select survey.first_place, survey.waiting into v_first, v_waiting
    from dbos._survey_queue(p_queue_name, v_keys, p_share) as survey;
    if v_waiting = 0 then
        return p_room;
    end if;

    open v_candidates for
    select
        workflow.workflow_uuid,
        dbos._workflow_key(workflow.name, workflow.class_name, workflow.config_name),
        workflow.recovery_attempts + 1
    from dbos.workflow_status as workflow
    where workflow.status = 'ENQUEUED'
        and workflow.queue_name = p_queue_name
        and (workflow.priority, workflow.created_at) >= (v_first[1], v_first[2])
        and coalesce(workflow.workflow_deadline_epoch_ms > v_now, true)
        and dbos._suits(workflow, p_worker, v_keys, p_is_latest)
    order by workflow.priority, workflow.created_at, workflow.arrival
    for no key update skip locked;

    return dbos._take(v_candidates, p_worker, p_token, p_room, least(p_share, v_waiting)::integer);
end;
$$;

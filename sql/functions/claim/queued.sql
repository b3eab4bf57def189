-- Claiming in a queue's order. A place in it is {priority, created_at, arrival}.
--
-- While an old snapshot is open, the index keeps an entry for every row that was claimed since,
-- and a scan from the front reads them all. So each session keeps a bookmark at the first waiting
-- row. Once a scan from the front has passed thousands of dead entries, claims start from the
-- bookmark for a while: a row that arrives before it then waits for the next full scan.

-- The place, and until when to trust it.
create or replace function dbos._bookmark(p_queue_name text)
returns bigint[]
language sql stable as $$
    -- Named like a lock, since behind a pooler one session may serve engines in several schemas.
    select nullif(current_setting(
        'dbos.bookmark_' || to_hex(hashtextextended('dbos_pg queue ' || p_queue_name, 0)), true
    ), '')::bigint[];
$$;

-- Moves the bookmark to the queue's first waiting row. False if there is none.
create or replace function dbos._find_head(p_queue_name text)
returns boolean
language plpgsql as $$
declare
    v_index constant oid := 'dbos.workflow_status_queued_idx'::regclass;
    v_now constant bigint := (date_part('epoch', clock_timestamp()) * 1000)::bigint;
    v_mark constant bigint[] := dbos._bookmark(p_queue_name);
    v_from bigint[] := array[-2147483648, -dbos._never(), 0];
    v_passed bigint := pg_stat_get_xact_tuples_returned(v_index);
    v_head bigint[];
begin
    if v_mark[4] > v_now then
        v_from := v_mark;
    end if;

    select array[workflow.priority, workflow.created_at, coalesce(workflow.arrival, 0)] into v_head
    from dbos.workflow_status as workflow
    where workflow.status = 'ENQUEUED' and workflow.queue_name = p_queue_name
        and (workflow.priority, workflow.created_at, coalesce(workflow.arrival, 0))
            >= (v_from[1], v_from[2], v_from[3])
    order by workflow.priority, workflow.created_at, coalesce(workflow.arrival, 0)
    limit 1;

    v_passed := pg_stat_get_xact_tuples_returned(v_index) - v_passed;
    if v_head is not null or (v_passed > 3000 and v_mark is not null) then
        -- Full scans then take a small and steady share of the time, however long they grow.
        perform set_config(
            'dbos.bookmark_' || to_hex(hashtextextended('dbos_pg queue ' || p_queue_name, 0)),
            (coalesce(v_head, v_mark[1:3]) || case
                when v_mark[4] > v_now then v_mark[4]
                when v_passed > 3000 then v_now + v_passed / 200
                else 0
            end)::text,
            false
        );
    end if;
    return v_head is not null;
end;
$$;

-- The rows of one workflow at one version, or at none, are a strand of their queue.
-- workflow_status_queued_by_function_idx repeats the expression.
create or replace function dbos._strand(p_key text, p_version text)
returns integer
language sql immutable as $$
    select hashtext(p_key || E'\x1f' || coalesce(p_version, ''));
$$;

create or replace function dbos._strand_of(p_row dbos.workflow_status)
returns integer
language sql immutable as $$
    select dbos._strand(
        dbos._workflow_key(p_row.name, p_row.class_name, p_row.config_name),
        p_row.application_version
    );
$$;

-- The place at which the strands that a worker has room for begin, and how many rows they have,
-- counting as many as it could take of each. Starting there and stopping after so many spares a
-- claim the backlog that it has no code or no room for.
create or replace function dbos._survey_queue(
    p_queue_name text,
    p_worker dbos.worker_leases,
    p_is_latest boolean,
    p_room integer[],
    p_share integer,
    out first_place bigint[],
    out waiting bigint
)
language plpgsql stable as $$
declare
    v_mark constant bigint[] := dbos._bookmark(p_queue_name);
begin
    select min(head.place), count(*) into first_place, waiting
    from unnest(dbos._keys_with_room(p_worker, p_room)) as wanted (key)
    cross join unnest(
        p_worker.application_version || case when p_is_latest then '{null}'::text[] end
    ) as accepted (version)
    cross join lateral (
        select array[workflow.priority, workflow.created_at, coalesce(workflow.arrival, 0)]
        from dbos.workflow_status as workflow
        where workflow.status = 'ENQUEUED'
            and workflow.queue_name = p_queue_name
            -- A range, not an equality, so that the order leaves the planner no other index.
            and (
                dbos._strand_of(workflow),
                workflow.priority, workflow.created_at, coalesce(workflow.arrival, 0)
            ) >= (dbos._strand(wanted.key, accepted.version), v_mark[1], v_mark[2], v_mark[3])
            and dbos._strand_of(workflow) <= dbos._strand(wanted.key, accepted.version)
        order by
            dbos._strand_of(workflow),
            workflow.priority, workflow.created_at, coalesce(workflow.arrival, 0)
        limit least(p_share, p_room[dbos._kind_of_slot(p_worker, wanted.key)])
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
    v_long constant integer := 10;
    v_first bigint[] := dbos._bookmark(p_queue_name);
    v_waiting bigint;
    v_candidates refcursor;
begin
    -- A survey costs a probe for each strand, which a short queue is not worth.
    perform from dbos.workflow_status as workflow
    where workflow.status = 'ENQUEUED'
        and workflow.queue_name = p_queue_name
        and (workflow.priority, workflow.created_at, coalesce(workflow.arrival, 0))
            >= (v_first[1], v_first[2], v_first[3])
    order by workflow.priority, workflow.created_at, coalesce(workflow.arrival, 0)
    limit v_long;
    get diagnostics v_waiting = row_count;

    if v_waiting = v_long then
        select survey.first_place, survey.waiting into v_first, v_waiting
        from dbos._survey_queue(p_queue_name, p_worker, p_is_latest, p_room, p_share) as survey;
    end if;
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
        and (workflow.priority, workflow.created_at, coalesce(workflow.arrival, 0))
            >= (v_first[1], v_first[2], v_first[3])
        and coalesce(workflow.workflow_deadline_epoch_ms > v_now, true)
        and dbos._suits(workflow, p_worker, v_keys, p_is_latest)
    order by workflow.priority, workflow.created_at, coalesce(workflow.arrival, 0)
    for no key update skip locked;

    return dbos._take(v_candidates, p_worker, p_token, p_room, least(p_share, v_waiting)::integer);
end;
$$;

-- The one way in: a claim stamps a token, and returns all that a replay needs.
-- A worker has two kinds of slot, so room is a pair: {sync, async}.

-- True if the worker could run this row. p_keys are the workflows that it has room for.
create or replace function dbos._suits(
    p_row dbos.workflow_status, p_worker dbos.worker_leases, p_keys text[], p_is_latest boolean
)
returns boolean
language sql immutable as $$
    select dbos._workflow_key(p_row.name, p_row.class_name, p_row.config_name) = any(p_keys)
        and coalesce(p_row.application_name = p_worker.application_name, true)
        and coalesce(p_row.application_version = p_worker.application_version, p_is_latest)
        and coalesce(p_row.log_format, 1) <= p_worker.log_format;
$$;

create or replace function dbos._slots_in(p_room integer[])
returns integer
language sql immutable as $$
    select p_room[1] + p_room[2];
$$;

create or replace function dbos._kind_of_slot(p_worker dbos.worker_leases, p_key text)
returns integer
language sql immutable as $$
    select case when p_key = any(p_worker.async_workflows) then 2 else 1 end;
$$;

create or replace function dbos._keys_with_room(p_worker dbos.worker_leases, p_room integer[])
returns text[]
language sql immutable as $$
    select case when p_room[1] > 0 then p_worker.sync_workflows else '{}' end
        || case when p_room[2] > 0 then p_worker.async_workflows else '{}' end;
$$;

-- The queues that a worker takes from.
create or replace function dbos._queues_of(p_worker dbos.worker_leases)
returns setof text
language sql stable as $$
    select queue.name
    from dbos.queues as queue
    where coalesce(queue.application_name = p_worker.application_name, true)
        and coalesce(queue.name = any(p_worker.queue_names), true)
        and queue.is_paused is not true
    union all
    select dbos._internal_queue();
$$;

create or replace function dbos._is_latest(p_worker dbos.worker_leases)
returns boolean
language sql stable as $$
    select coalesce(
        dbos._latest_version(p_worker.application_name) = p_worker.application_version, true
    );
$$;

-- Fills the room from every source that has rows: each queue, and each lane of ownerless rows.
-- Sources get equal shares in a random order, so that a large one does not starve a small one.
-- Gives the room left.
create or replace function dbos._claim(
    p_worker dbos.worker_leases, p_token text, p_room integer[], p_now bigint
)
returns integer[]
language plpgsql as $$
declare
    v_is_latest constant boolean := dbos._is_latest(p_worker);
    -- A source is a queue, with a lane if its rows are ownerless.
    v_queues text[];
    v_lanes integer[];
    v_open integer[] := array[1];
    v_fruitful integer[];
    v_source integer;
    v_before integer[];
    v_share integer;
begin
    select array_agg(source.queue_name), array_agg(source.lane) into v_queues, v_lanes
    from (
        select queue.name, null::integer
        from dbos._queues_of(p_worker) as queue (name)
        where dbos._find_head(queue.name)
        union all
        select head.queue_name, head.lane
        from dbos._ownerless_heads(p_worker, dbos._keys_with_room(p_worker, p_room)) as head
        where head.wake_at <= p_now
    ) as source (queue_name, lane);
    if v_queues is null then
        return p_room;
    end if;

    -- Locked only now, so that a poll which finds nothing writes nothing.
    perform dbos._live_worker(p_worker.worker_id);

    -- All sources share one budget.
    if p_worker.log_format = 1 then
        perform set_config('dbos.claimed_bytes', '0', true);
    end if;

    if cardinality(v_queues) > 1 then
        v_open := array(select generate_subscripts(v_queues, 1) order by random());
    end if;
    while cardinality(v_open) > 0 loop
        v_fruitful := '{}';
        v_share := ceil(dbos._slots_in(p_room)::numeric / cardinality(v_open));
        foreach v_source in array v_open loop
            v_before := p_room;
            if v_lanes[v_source] is null then
                p_room := dbos._claim_from_queue(
                    v_queues[v_source], p_worker, v_is_latest, p_token, p_room, v_share
                );
            else
                p_room := dbos._claim_ownerless(
                    v_lanes[v_source], v_queues[v_source], p_worker, v_is_latest, p_token, p_room,
                    v_share
                );
            end if;
            if p_room = array[0, 0] then
                return p_room;
            elsif dbos._slots_in(v_before) - dbos._slots_in(p_room) = v_share
                or array_positions(p_room, 0) <> array_positions(v_before, 0)
            then
                v_fruitful := v_fruitful || v_source;
            end if;
        end loop;
        v_open := v_fruitful;
    end loop;
    return p_room;
end;
$$;

-- How long a worker may wait before time alone gives it something to claim.
create or replace function dbos._claim_again_in_ms(p_worker dbos.worker_leases, p_now bigint)
returns bigint
language plpgsql as $$
begin
    return greatest(0, least(
        dbos._next_allowance_at(p_worker, p_now),
        (
            select min(later.wake_at)
            from dbos._ownerless_heads(
                p_worker, p_worker.sync_workflows || p_worker.async_workflows
            ) as head
            cross join lateral dbos._next_ownerless(head.lane, head.queue_name, p_now) as later
            where later.queue_name = head.queue_name
        ),
        (
            select workflow.delay_until_epoch_ms
            from dbos.workflow_status as workflow
            where workflow.status = 'DELAYED' and workflow.delay_until_epoch_ms > p_now
            order by workflow.delay_until_epoch_ms
            limit 1
        ),
        p_now + (
            select ceil(least(min(queue.polling_interval_sec), 1) * 1000)::bigint
            from dbos.queues as queue
            where queue.polling_interval_sec < 1
                and queue.name in (select * from dbos._queues_of(p_worker))
        )
    ) - dbos._now_ms());
end;
$$;

-- Claims under a token, unless that holds workflows already. Gives how many it holds.
create or replace function dbos._claim_once(
    p_worker dbos.worker_leases, p_token text, p_room integer[], p_now bigint
)
returns bigint
language plpgsql as $$
declare
    v_is_repeat boolean;
    v_has_delayed boolean;
    v_has_news boolean;
    v_left integer[];
begin
    -- The call whose reply was lost may still be running, with rows that cannot be seen yet.
    perform pg_advisory_xact_lock(hashtextextended('dbos_pg claim ' || p_token, 0));

    -- Mostly there is none of these, and one statement says so sooner than four.
    select
        exists (select from dbos._held_by(p_token)),
        exists (
            select from dbos.workflow_status as workflow
            where workflow.status = 'DELAYED' and workflow.delay_until_epoch_ms <= p_now
        ),
        exists (select from dbos.signals union all select from dbos.wait_reviews)
    into v_is_repeat, v_has_delayed, v_has_news;

    if v_is_repeat then
        return (select count(*) from dbos._held_by(p_token));
    end if;
    if v_has_delayed then
        perform dbos._release_delayed(p_worker.application_name, p_now);
    end if;
    if v_has_news then
        perform dbos._deliver_signals(p_now, true);
    end if;

    -- In a variable, or else _slots_in is not inlined, and is planned in every transaction.
    v_left := dbos._claim(p_worker, p_token, p_room, p_now);
    return dbos._slots_in(p_room) - dbos._slots_in(v_left);
end;
$$;

-- Safe to repeat: the same claim_id gives the same workflows again, and claims no more.
-- Locks: the claim_id, the worker's key, then the claimed rows, skipping the busy ones.
-- Raises: DB003.
create or replace function dbos.claim_workflows(
    worker_id text,
    claim_id text default gen_random_uuid(),
    sync_slots integer default 1,
    async_slots integer default 0,
    with_advice boolean default false
)
returns table (
    workflow_id text,
    token text,
    name text,
    class_name text,
    config_name text,
    serialization text,
    input text,
    deadline_in_ms bigint,
    history json,
    traceparent text,
    claim_again_in_ms bigint
)
language plpgsql as $$
#variable_conflict use_variable
declare
    v_worker dbos.worker_leases;
    v_token constant text := worker_id || ':' || dbos._required_name('claim_id', claim_id);
    v_now constant bigint := dbos._now_ms();
    v_room constant integer[] := array[greatest(sync_slots, 0), greatest(async_slots, 0)];
    v_count bigint;
    v_most_bytes bigint;
    v_claimed_at bigint;
begin
    v_worker := dbos._unlocked_worker(worker_id);
    v_count := dbos._claim_once(v_worker, v_token, v_room, v_now);

    if v_count > 0 then
        v_claimed_at := dbos._now_ms();
        v_most_bytes := dbos._share_of_budget(v_worker.log_format, v_count);

        -- A statement of its own, so that it sees a checkpoint that committed before the locks.
        return query
        select
            claimed.workflow_uuid, v_token, claimed.name, nullif(claimed.class_name::text, ''),
            nullif(claimed.config_name::text, ''), claimed.serialization, replay.input,
            claimed.workflow_deadline_epoch_ms - dbos._now_ms(), replay.history,
            claimed.traceparent, null::bigint
        from dbos._held_by(v_token) as claimed
        cross join lateral dbos._kept_for(
            claimed.workflow_uuid, claimed.inputs, claimed.log_format, true
        ) as kept
        cross join lateral dbos._replay_of(
            claimed, kept.input, kept.has_history, v_worker.log_format, v_most_bytes, v_claimed_at
        ) as replay
        order by claimed.priority, claimed.created_at, claimed.arrival;
    elsif with_advice then
        -- A worker that has found work looks again soon in any case.
        claim_again_in_ms := dbos._claim_again_in_ms(v_worker, v_now);
    end if;

    if with_advice then
        return next;
    end if;
end;
$$;
comment on function dbos.claim_workflows is
'Claims workflows for a worker, with their inputs and histories. with_advice adds a last row.';

-- Looking again at the waits that signals have named, a bounded number at a time.

create or replace function dbos._review_size()
returns integer
language sql immutable as $$
    select 200;
$$;

create or replace function dbos._postpone_reviews(
    p_wait_ids bigint[], p_source_hash bigint default null
)
returns void
language plpgsql as $$
begin
    if cardinality(p_wait_ids) > 0 then
        insert into dbos.wait_reviews (wait_ids, source_hash)
        select p_wait_ids[batch.first:batch.first + dbos._review_size() - 1], p_source_hash
        from generate_series(1, cardinality(p_wait_ids), dbos._review_size()) as batch (first);
    end if;
end;
$$;

-- Deletes the oldest postponed looks, and gives their waits.
-- Locks: those rows, skipping the busy ones.
create or replace function dbos._take_reviews()
returns bigint[]
language plpgsql as $$
declare
    v_wait_ids bigint[] := '{}';
    v_review dbos.wait_reviews;
begin
    while cardinality(v_wait_ids) < dbos._review_size() loop
        select review.* into v_review
        from dbos.wait_reviews as review
        where review.review_id > coalesce(v_review.review_id, 0)
        order by review.review_id
        limit 1
        for update skip locked;
        exit when not found;

        delete from dbos.wait_reviews as review where review.review_id = v_review.review_id;
        v_wait_ids := v_wait_ids || v_review.wait_ids;
    end loop;
    return v_wait_ids;
end;
$$;

-- Locks a workflow that is asleep without waiting. Gives `done`, `busy` or `awake`.
create or replace function dbos._lock_sleeper(p_id text, p_now bigint)
returns text
language plpgsql as $$
begin
    perform from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id and dbos._is_asleep(workflow, p_now)
    for no key update skip locked;
    if found then
        return 'done';
    end if;

    perform from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id and dbos._is_asleep(workflow, p_now);
    return case when found then 'busy' else 'awake' end;
end;
$$;

create or replace function dbos._is_asleep(p_row dbos.workflow_status, p_now bigint)
returns boolean
language sql immutable as $$
    select p_row.status is not distinct from 'PENDING'
        and p_row.owner_xid is null and p_row.wake_at > p_now;
$$;

-- Has a workflow leave a signal when it ends. False if its row is busy.
create or replace function dbos._mark_awaited(p_id text)
returns boolean
language plpgsql as $$
begin
    perform from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id and workflow.is_awaited is not true;
    if not found then
        return true;
    end if;

    perform from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id
    for no key update skip locked;
    if not found then
        return false;
    end if;

    update dbos.workflow_status as workflow set is_awaited = true
    where workflow.workflow_uuid = p_id;
    return true;
end;
$$;

-- Looks again at one wait. Gives `over`, `busy`, or null if there is nothing to do.
create or replace function dbos._review_wait(p_wait dbos.waits)
returns text
language plpgsql as $$
declare
    v_awaits_end constant boolean := p_wait.kind in ('outcome', 'result');
    v_has_happened boolean;
    v_will_signal boolean;
begin
    -- Marked before the look, so that an end which the look misses leaves a signal.
    if v_awaits_end then
        if not dbos._mark_awaited(p_wait.subject_id) then
            return 'busy';
        end if;
    end if;

    -- One snapshot for both, since an unmarked row may have been created under the id meanwhile.
    select
        dbos._has_happened(p_wait.kind, p_wait.subject_id, p_wait.key, p_wait.stream_offset),
        not v_awaits_end or (
            select workflow.is_awaited from dbos.workflow_status as workflow
            where workflow.workflow_uuid = p_wait.subject_id
        )
    into v_has_happened, v_will_signal;

    return case when v_has_happened then 'over' when v_will_signal is not true then 'busy' end;
end;
$$;

-- True if a locked workflow has other waits than p_over among those that count as one.
create or replace function dbos._awaits_others(p_id text, p_step_id integer, p_over bigint[])
returns boolean
language plpgsql stable as $$
begin
    -- A range, so that the scan runs backwards: the first children leave dead entries in front.
    perform from dbos.waits as wait
    where wait.workflow_uuid = p_id and wait.step_id between p_step_id and p_step_id
        and wait.awaits_all and wait.wait_id <> all(p_over)
    order by wait.step_id desc
    limit 1;
    return found;
end;
$$;

-- Looks at some waits of one locked sleeper.
create or replace function dbos._review_sleeper(
    p_id text, p_wait_ids bigint[], out is_woken boolean, out busy_ids bigint[]
)
language plpgsql as $$
declare
    v_wait dbos.waits;
    v_step_ids integer[] := '{}';
    v_over bigint[] := '{}';
begin
    busy_ids := '{}';
    for v_wait in select wait.* from dbos.waits as wait where wait.wait_id = any(p_wait_ids) loop
        case dbos._review_wait(v_wait)
            when 'busy' then busy_ids := busy_ids || v_wait.wait_id;
            when 'over' then
                if not v_wait.awaits_all then
                    is_woken := true;
                    return;
                end if;
                v_over := v_over || v_wait.wait_id;
                v_step_ids := array_remove(v_step_ids, v_wait.step_id) || v_wait.step_id;
            else null;
        end case;
    end loop;

    is_woken := exists (
        select from unnest(v_step_ids) as joined (step_id)
        where not dbos._awaits_others(p_id, joined.step_id, v_over)
    );
    -- The last of a join stay for the claim, which notes what was awaited.
    if not is_woken then
        delete from dbos.waits as wait where wait.wait_id = any(v_over);
    end if;
end;
$$;

-- Makes the workflows whose waits are over due at p_now. Gives the waits that met a busy row.
-- Locks: their waiters and what they await, skipping whatever is busy.
create or replace function dbos._review_waits(p_wait_ids bigint[], p_now bigint)
returns bigint[]
language plpgsql as $$
declare
    v_waiter record;
    v_found record;
    v_woken text[] := '{}';
    v_busy bigint[] := '{}';
begin
    for v_waiter in
        -- Materialized, so that the grouping does not make the planner read the other index.
        with named as materialized (
            select wait.workflow_uuid, wait.wait_id from dbos.waits as wait
            where wait.wait_id = any(p_wait_ids)
        )
        select named.workflow_uuid as id, array_agg(named.wait_id) as wait_ids
        from named
        group by named.workflow_uuid
    loop
        case dbos._lock_sleeper(v_waiter.id, p_now)
            when 'busy' then v_busy := v_busy || v_waiter.wait_ids;
            when 'done' then
                v_found := dbos._review_sleeper(v_waiter.id, v_waiter.wait_ids);
                if v_found.is_woken then
                    v_woken := v_woken || v_waiter.id;
                else
                    v_busy := v_busy || v_found.busy_ids;
                end if;
            else null;
        end case;
    end loop;

    update dbos.workflow_status as workflow set wake_at = p_now
    where workflow.workflow_uuid = any(v_woken);
    if found then
        perform dbos._wake_workers();
    end if;
    return v_busy;
end;
$$;

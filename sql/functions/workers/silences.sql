-- If no worker got through for a while, the judge included, the fault is likely the database's or
-- the network's, and nobody's death. A worker that has just registered has seen no silence.

-- Heartbeats are a quarter of a lease apart, and at most a second.
create or replace function dbos._is_silence(p_judge dbos.worker_leases, p_since timestamptz)
returns boolean
language sql as $$
    select clock_timestamp() - p_since > least(p_judge.lease / 4, interval '1 second') * 1.5;
$$;

-- The peers whose leases the silence has eaten into. Not those that had been missing for a lease
-- before it, or a judge whose heartbeats are always far apart would excuse the dead for ever.
create or replace function dbos._silenced_peers(p_judge dbos.worker_leases, p_since timestamptz)
returns setof text
language plpgsql as $$
begin
    if dbos._is_silence(p_judge, p_since) then
        -- A heartbeat that began with the silence may have committed only now, with its old time.
        return query
        select peer.worker_id
        from dbos.worker_leases as peer
        where peer.worker_id <> p_judge.worker_id and not peer.is_dead
            and clock_timestamp() - greatest(p_since, peer.renewed_at) > peer.lease / 2
            and p_since - least(peer.renewed_at, peer.disconnected_at) <= peer.lease;
    end if;
end;
$$;

-- Their leases start again, as after a restart. disconnected_at keeps when that first happened.
-- Locks: those workers, skipping the busy ones.
create or replace function dbos._notice_silence(p_judge dbos.worker_leases, p_since timestamptz)
returns void
language plpgsql as $$
declare
    v_ids constant text[] := array(select dbos._silenced_peers(p_judge, p_since));
begin
    if cardinality(v_ids) = 0 then
        return;
    end if;
    update dbos.worker_leases as worker
    set renewed_at = clock_timestamp(),
        present_since = case when not dbos._lease_has_ended(worker) then worker.present_since end,
        holds_lock = false,
        disconnected_at = coalesce(
            case when not worker.holds_lock then worker.disconnected_at end, clock_timestamp()
        )
    where worker.worker_id in (
        select peer.worker_id
        from dbos.worker_leases as peer
        where peer.worker_id = any(v_ids) and not peer.is_dead
        for no key update skip locked
    );
end;
$$;

-- A worker that lost its own session in a silence cannot hold it against its peers that they lost
-- theirs. Until their next heartbeats, only their leases count.
-- Locks: those workers, skipping the busy ones.
create or replace function dbos._notice_lost_session(p_worker_id text)
returns void
language plpgsql as $$
begin
    if exists (
        select from dbos.worker_leases as judge
        where judge.worker_id = p_worker_id and judge.holds_lock
            and dbos._is_silence(judge, (select max(renewed_at) from dbos.worker_leases))
    ) then
        update dbos.worker_leases as worker set holds_lock = false, disconnected_at = null
        where worker.worker_id in (
            select peer.worker_id
            from dbos.worker_leases as peer
            where peer.worker_id <> p_worker_id and peer.holds_lock
            for no key update skip locked
        );
    end if;
end;
$$;

-- Has workers call keep_house now. The payload is the one that workers of every release know.
create or replace function dbos._wake_housekeepers()
returns void
language sql as $$
    select pg_notify('dbos_pg_control', 'schedules') where dbos._may_notify();
$$;

-- A user's foreign key or trigger may refuse a deletion, which must not stop the other jobs.
create or replace function dbos._try_retention()
returns boolean
language plpgsql as $$
begin
    return dbos._enforce_retention();
exception when integrity_constraint_violation or raise_exception or assert_failure then
    raise warning 'retention cannot delete old workflows: %', sqlerrm;
    return false;
end;
$$;

-- A batch of each job but the schedules. True if any has more to do.
create or replace function dbos._do_chores(p_application text, p_now bigint)
returns boolean
language plpgsql as $$
begin
    -- An array, since `or` would skip the later jobs.
    return true = any(array[
        dbos.sweep_deadlines(p_application, 1000) = 1000,
        dbos._release_delayed(p_application, p_now) = 1000,
        dbos._deliver_signals(p_now, false),
        dbos._prune_rate_slots() = 1000,
        dbos._prune_queue_turns() = 1000,
        dbos._prune_audit_log(p_now) = 1000,
        dbos._count_timings(),
        dbos._sweep_causes(p_now),
        dbos._prune_bulk_actions(p_now),
        dbos._try_retention(),
        dbos._advance_bulk_actions(p_now)
    ]);
end;
$$;

-- Safe to repeat.
-- Locks: a bounded batch of rows for each job, skipping the busy ones.
create or replace function dbos.keep_house(
    application text, out again_in_ms bigint, out due_spans json
)
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
    v_has_more boolean;
begin
    v_has_more := dbos._do_chores(application, v_now);
    due_spans := dbos._due_spans(application, v_now);

    select greatest(least(min(stored.next_fire_at) - dbos._now_ms(), 1250), 0) into again_in_ms
    from dbos._schedules_of(application) as stored
    where stored.status = 'ACTIVE' and stored.next_fire_at > v_now;

    if v_has_more then
        again_in_ms := 0;
    end if;
end;
$$;
comment on function dbos.keep_house is
'One bounded pass of the periodic work of a worker. Gives the schedules that are due.';

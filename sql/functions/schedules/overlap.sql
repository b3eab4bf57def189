-- Firing a schedule whose runs must not overlap. Whatever enqueues one of its runs holds the
-- schedule's lock and updates its row, so a caller with an older snapshot fails to serialize.

create or replace function dbos._checked_overlap(p_overlap text)
returns text
language sql as $$
    select dbos._checked_choice('overlap', p_overlap, '{allow,skip,wait,cancel}')
    where p_overlap is not null;
$$;

create or replace function dbos._tick_instant(p_tick text)
returns bigint
language sql stable as $$
    select dbos._to_instant(p_tick::timestamptz);
$$;

create or replace function dbos._waiting_since(p_schedule dbos.workflow_schedules)
returns bigint
language sql stable as $$
    select dbos._tick_instant(p_schedule.waiting_tick -> 'ticks' ->> 0);
$$;

create or replace function dbos._without_waiting_tick(p_schedule dbos.workflow_schedules)
returns dbos.workflow_schedules
language plpgsql stable as $$
begin
    if p_schedule.waiting_tick is not null then
        p_schedule.skipped_ticks := p_schedule.skipped_ticks + 1;
        p_schedule.last_skipped_at :=
            greatest(p_schedule.last_skipped_at, dbos._waiting_since(p_schedule));
        p_schedule.waiting_tick := null;
    end if;
    return p_schedule;
end;
$$;

create or replace function dbos._store_overlap(p_schedule dbos.workflow_schedules)
returns void
language plpgsql as $$
begin
    update dbos.workflow_schedules as stored
    set waiting_tick = p_schedule.waiting_tick,
        skipped_ticks = p_schedule.skipped_ticks,
        last_skipped_at = p_schedule.last_skipped_at,
        held_since = p_schedule.held_since,
        last_fired_at = p_schedule.last_fired_at
    where stored.schedule_id = p_schedule.schedule_id;
end;
$$;

-- Whether firing the schedule now would start its waiting tick, or clear the way for it.
create or replace function dbos._may_end_wait(p_schedule dbos.workflow_schedules)
returns boolean
language plpgsql stable as $$
begin
    return p_schedule.overlap = 'allow'
        or dbos._unfinished_run(p_schedule.schedule_name) is null
        or p_schedule.overlap = 'cancel' and exists (
            select from dbos._unfinished_runs(p_schedule.schedule_name) as run
            where not run.is_spared
        );
end;
$$;

-- A backfill goes on only between runs, and lets a waiting tick and older ticks go first.
create or replace function dbos._may_backfill(
    p_schedule dbos.workflow_schedules, p_asked dbos.schedule_backfills
)
returns boolean
language sql stable as $$
    select (p_schedule.status = 'ACTIVE' or not p_asked.is_automatic) and (
        p_schedule.overlap = 'allow'
        or (p_schedule.waiting_tick is null or p_schedule.status <> 'ACTIVE')
        and dbos._unfinished_run(p_schedule.schedule_name) is null
        and not exists (
            select from dbos.schedule_backfills as older
            where older.schedule_id = p_asked.schedule_id
                and older.fired_until < p_asked.fired_until
                and (p_schedule.status = 'ACTIVE' or not older.is_automatic)
        )
    );
$$;

-- Cancels up to p_most of a schedule's runs. Their descendants go too, or those would overlap.
-- Locks: all of those.
create or replace function dbos._cancel_runs(p_name text, p_most integer)
returns void
language plpgsql as $$
declare
    v_runs text[] := array(
        select run.id from dbos._unfinished_runs(p_name) as run where not run.is_spared limit p_most
    );
    v_family text[];
begin
    if cardinality(v_runs) = 0 then
        return;
    end if;

    perform dbos._lock_families(v_runs);
    -- One may have ended, or been asked to clean up, before we had its lock.
    v_runs := array(
        select workflow.workflow_uuid from dbos.workflow_status as workflow
        where workflow.workflow_uuid = any(v_runs) and not dbos._has_ended(workflow.status)
            and workflow.cancel_state is null
    );
    v_family := dbos._family(v_runs);
    perform dbos._halt(
        array(
            select workflow.workflow_uuid from dbos.workflow_status as workflow
            where workflow.workflow_uuid = any(v_family) and not dbos._has_ended(workflow.status)
        ),
        'CANCELLED', format('a later run of schedule %L took its place', p_name)
    );
end;
$$;

-- What a worker's own encoding of a tick's input depends on.
create or replace function dbos._input_digest(p_schedule dbos.workflow_schedules)
returns text
language sql stable as $$
    select encode(
        sha256(convert_to(p_schedule.workflow_name || p_schedule.context, 'UTF8')), 'hex'
    );
$$;

-- A span of only the tick at p_place, counted from 1.
create or replace function dbos._one_tick(
    p_schedule dbos.workflow_schedules, p_span jsonb, p_place integer
)
returns jsonb
language sql stable as $$
    select jsonb_build_object(
        'ticks', jsonb_build_array(p_span -> 'ticks' -> (p_place - 1)),
        'inputs', jsonb_build_array(p_span -> 'inputs' -> (p_place - 1)),
        'serialization', p_span -> 'serialization',
        'digest', dbos._input_digest(p_schedule)
    );
$$;

-- The places in a span of its first p_most ticks after p_after that have no run.
create or replace function dbos._unfired_ticks(
    p_schedule dbos.workflow_schedules, p_span jsonb, p_after bigint, p_most integer
)
returns integer[]
language plpgsql as $$
declare
    v_row dbos.workflow_status;
begin
    v_row.schedule_name := p_schedule.schedule_name;
    v_row.name := p_schedule.workflow_name;
    return array(
        select tick.place
        from jsonb_array_elements_text(p_span -> 'ticks') with ordinality as tick (at, place)
        where coalesce(dbos._tick_instant(tick.at) > p_after, true) and dbos._free_tick_id(
            format('sched-%s-%s', p_schedule.schedule_name, tick.at), v_row
        ) is not null
        limit p_most
    );
end;
$$;

-- Enqueues the waiting tick's run, if the way is clear or can be cleared.
create or replace function dbos._end_wait(p_schedule dbos.workflow_schedules)
returns dbos.workflow_schedules
language plpgsql as $$
declare
    v_tick jsonb := p_schedule.waiting_tick;
begin
    if v_tick is null then
        return p_schedule;
    elsif p_schedule.overlap = 'cancel' then
        perform dbos._cancel_runs(p_schedule.schedule_name, 1000);
    end if;
    if p_schedule.overlap <> 'allow' and dbos._unfinished_run(p_schedule.schedule_name) is not null
    then
        p_schedule.held_since := coalesce(p_schedule.held_since, dbos._now_ms());
        return p_schedule;
    end if;

    if v_tick ->> 'digest' <> dbos._input_digest(p_schedule) then
        v_tick := v_tick - 'inputs' - 'serialization';
    end if;
    perform dbos._fire_ticks(p_schedule, v_tick);
    p_schedule.last_fired_at := v_tick -> 'ticks' ->> 0;
    p_schedule.waiting_tick := null;
    p_schedule.held_since := null;
    return p_schedule;
end;
$$;

-- Fired together, all but one of the missed ticks would be skipped, so they become a backfill.
-- Gives the instant up to which ticks were missed.
create or replace function dbos._defer_missed_ticks(
    p_schedule dbos.workflow_schedules, p_span jsonb
)
returns bigint
language plpgsql as $$
declare
    v_after constant bigint := (p_span ->> 'after')::bigint;
    v_until bigint := (p_span ->> 'until')::bigint;
begin
    if not p_schedule.automatic_backfill or p_span -> 'ticks' -> 0 is null then
        return null;
    end if;
    v_until := least(v_until, greatest(p_schedule.resumed_at, coalesce(
        dbos._present_since((dbos._draft_run(p_schedule)).application_name), v_until
    )));
    if dbos._tick_instant(p_span -> 'ticks' ->> 0) > v_until then
        return null;
    end if;

    update dbos.schedule_backfills as asked set end_at = v_until
    where asked.schedule_id = p_schedule.schedule_id and asked.is_automatic
        and asked.end_at = v_after;
    if not found then
        insert into dbos.schedule_backfills (schedule_id, fired_until, end_at, is_automatic)
        values (p_schedule.schedule_id, v_after, v_until, true);
    end if;
    return v_until;
end;
$$;

-- Starts, holds or skips each tick of a live span.
-- Raises: 55P03 rather than wait for a run that is to be cancelled.
create or replace function dbos._fire_live_ticks(p_schedule dbos.workflow_schedules, p_span jsonb)
returns void
language plpgsql set lock_timeout = 25 as $$
declare
    v_name constant text := p_schedule.schedule_name;
    v_place integer;
begin
    if p_schedule.overlap = 'allow' then
        perform dbos._store_overlap(dbos._end_wait(p_schedule))
        where p_schedule.waiting_tick is not null;
        perform dbos._fire_ticks(p_schedule, p_span);
        return;
    elsif p_schedule.overlap <> 'cancel' then
        p_schedule := dbos._end_wait(p_schedule);
    end if;

    foreach v_place in array dbos._unfired_ticks(
        p_schedule, p_span, dbos._defer_missed_ticks(p_schedule, p_span), null
    ) loop
        if p_schedule.overlap = 'cancel' then
            p_schedule := dbos._without_waiting_tick(p_schedule);
            p_schedule.waiting_tick := dbos._one_tick(p_schedule, p_span, v_place);
        -- Even under `skip` a tick waits for a backfill's run, so that the past does not cost it.
        elsif p_schedule.waiting_tick is null and (p_schedule.overlap = 'wait' or not exists (
            select from dbos._unfinished_runs(v_name) as run where not run.is_backfill
        )) then
            p_schedule.waiting_tick := dbos._one_tick(p_schedule, p_span, v_place);
            p_schedule := dbos._end_wait(p_schedule);
        else
            p_schedule.skipped_ticks := p_schedule.skipped_ticks + 1;
            p_schedule.last_skipped_at := dbos._tick_instant(p_span -> 'ticks' ->> (v_place - 1));
            p_schedule.held_since := coalesce(p_schedule.held_since, dbos._now_ms());
        end if;
    end loop;

    if p_schedule.overlap = 'cancel' then
        p_schedule := dbos._end_wait(p_schedule);
    end if;
    perform dbos._store_overlap(p_schedule);
end;
$$;

-- Fires the first tick of a backfill's span that has no run, and gives how far that gets it.
create or replace function dbos._fire_past_tick(p_schedule dbos.workflow_schedules, p_span jsonb)
returns bigint
language plpgsql as $$
declare
    v_place constant integer := (dbos._unfired_ticks(p_schedule, p_span, null, 1))[1];
    v_id text;
begin
    if v_place is not null then
        v_id := dbos._free_tick_id(
            format('sched-%s-%s', p_schedule.schedule_name, p_span -> 'ticks' ->> (v_place - 1)),
            dbos._draft_run(p_schedule)
        );
        perform dbos._fire_ticks(p_schedule, dbos._one_tick(p_schedule, p_span, v_place));
        update dbos.unfinished_runs as run set is_backfill = true
        where run.workflow_uuid = v_id;
        p_schedule.held_since := null;
        perform dbos._store_overlap(p_schedule);
    end if;
    return case
        when v_place < jsonb_array_length(p_span -> 'ticks')
            then dbos._tick_instant(p_span -> 'ticks' ->> (v_place - 1))
        else (p_span ->> 'until')::bigint
    end;
end;
$$;

-- A trigger must give the id of a run, so it can be neither skipped nor held.
-- Locks: under `cancel`, the runs and their descendants. Raises: 22023.
create or replace function dbos._make_way_for_trigger(p_schedule dbos.workflow_schedules)
returns void
language plpgsql as $$
declare
    v_run_id text;
begin
    if p_schedule.overlap = 'allow' then
        return;
    elsif p_schedule.overlap = 'cancel' then
        perform dbos._cancel_runs(p_schedule.schedule_name, null);
        p_schedule := dbos._without_waiting_tick(p_schedule);
    end if;

    v_run_id := dbos._unfinished_run(p_schedule.schedule_name);
    if v_run_id is not null then
        perform dbos._refuse(
            format(
                'schedule %L has overlap %L, and its run %L is unfinished',
                p_schedule.schedule_name, p_schedule.overlap, v_run_id
            ),
            'Wait for that run or cancel it. To run beside it, enqueue the workflow itself.'
        );
    end if;
    p_schedule.held_since := null;
    perform dbos._store_overlap(p_schedule);
end;
$$;

-- Schedules that a run holds up, and may go on holding up. A slow run that gets on is no problem.
create or replace function dbos._overlap_problems()
returns table (problem text, subject text, workflows bigint, detail text, hint text)
language sql set jit = off as $$
    select
        'schedule_blocked', stored.schedule_name, null::bigint,
        format(
            'The schedule has held back its ticks since %s, because its run %L %s.',
            dbos._say_time(stored.held_since), blocker.id, blocker.why
        ),
        format('select * from dbos.explain_workflow(%L);', blocker.id)
    from dbos.workflow_schedules as stored
    cross join lateral (
        select run.id, fault.why
        from dbos._unfinished_runs(stored.schedule_name) as run
        inner join dbos.workflow_status as workflow on run.id = workflow.workflow_uuid
        cross join lateral (
            select case
                when not dbos._is_active(workflow.status) then 'is parked'
                when greatest(workflow.updated_at, (
                    select step.retention_timestamp from dbos.operation_outputs as step
                    where step.workflow_uuid = run.id
                    order by step.function_id desc
                    limit 1
                )) < dbos._now_ms() - 3600000 then 'has recorded nothing for over an hour'
                when stored.held_since < dbos._now_ms() - 86400000 then 'has still not ended'
            end
        ) as fault (why)
        where fault.why is not null
        limit 1
    ) as blocker
    where stored.status = 'ACTIVE' and stored.overlap <> 'allow' and stored.held_since is not null;
$$;

-- Firing schedules. SQL says which span of time is due, a worker works out the ticks in it, and
-- SQL fires them.

create or replace function dbos._run_input(p_schedule dbos.workflow_schedules, p_tick timestamptz)
returns text
language sql stable as $$
    select format(
        '{"positionalArgs":["%sZ",%s],"namedArgs":{}}',
        to_char(p_tick at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS'),
        dbos._to_json(p_schedule.context)
    );
$$;

create or replace function dbos._schedules_of(p_application text)
returns setof dbos.workflow_schedules
language sql stable as $$
    select stored.*
    from dbos.workflow_schedules as stored
    where coalesce(stored.application_name = p_application, exists (
        select from dbos.workflow_types as known
        where known.name = stored.workflow_name and known.application_name = p_application
    ));
$$;

-- A tick was missed if it came while no worker of the application was in touch.
create or replace function dbos._present_since(p_application text)
returns bigint
language sql as $$
    select min(worker.present_since)
    from dbos.worker_leases as worker
    where worker.application_name = p_application and dbos._is_alive(worker);
$$;

-- The first p_most of these schedules, passing over the busy ones if there are more to choose from.
create or replace function dbos._first_free_schedules(p_ids text[], p_most integer)
returns text[]
language plpgsql as $$
declare
    v_free text[];
begin
    if coalesce(cardinality(p_ids), 0) <= p_most then
        return p_ids;
    end if;

    begin
        v_free := array(
            select given.id from unnest(p_ids) as given (id)
            where exists (
                select from dbos.workflow_schedules as stored where stored.schedule_id = given.id
                for no key update skip locked
            )
            limit p_most
        );
        -- Lets go of them, or a worker that is about to fire them would find them busy.
        raise no_data_found;
    exception when no_data_found then
        return v_free;
    end;
end;
$$;

-- The spans (after, until] whose ticks are to be fired, or null if there are none. Live ones come
-- first, the longest due in front, so that under overload all are late alike. Then come a few that
-- make up for the past, at random, so that they share what time is left.
-- p_keys are the workflows whose schedules are wanted, without their contexts. Null is all, with.
create or replace function dbos._spans_due_since(
    p_application text, p_now bigint, p_present_since bigint, p_keys text[]
)
returns json
language plpgsql as $$
begin
    return (
        with wanted as not materialized (
            select stored.* from dbos._schedules_of(p_application) as stored
            where p_keys is null or dbos._workflow_key(
                stored.workflow_name, stored.workflow_class_name, stored.workflow_config_name
            ) = any(p_keys)
        ),

        due as (
            select
                stored.schedule_id, null::bigint as backfill_id, stored.fired_until, span.after,
                p_now as until, coalesce(stored.next_fire_at, span.after) as due_at,
                stored.automatic_backfill
                    and coalesce(stored.next_fire_at, span.after) < p_now - 60000 as is_past
            from wanted as stored
            cross join lateral (
                select case
                    when stored.automatic_backfill then coalesce(
                        stored.fired_until,
                        -- Where an official worker left off.
                        dbos._to_instant(dbos._parse_timestamp(stored.last_fired_at)),
                        p_now
                    )
                    when p_present_since is not null
                        then greatest(stored.fired_until, p_present_since)
                end
            ) as span (after)
            where stored.status = 'ACTIVE' and span.after is not null and (
                coalesce(stored.next_fire_at <= p_now, true)
                or stored.waiting_tick is not null and stored.error is null
                and dbos._may_end_wait(stored)
            )
            union all
            select
                asked.schedule_id, asked.backfill_id, asked.fired_until, asked.fired_until,
                asked.end_at, asked.fired_until, true
            from dbos.schedule_backfills as asked
            inner join wanted as stored on asked.schedule_id = stored.schedule_id
            where (stored.error is null or stored.next_fire_at <= p_now)
                and dbos._may_backfill(stored, asked)
        ),

        chosen as (
            select due.* from due
            where not due.is_past and due.schedule_id = any((
                select dbos._first_free_schedules(
                    array_agg(live.schedule_id order by live.due_at), 100
                )
                from due as live
                where not live.is_past
            )::text[])
            union all
            (select due.* from due where due.is_past order by random() limit 20)
        )

        select json_agg(
            span order by chosen.is_past, case when not chosen.is_past then chosen.due_at end
        )
        from chosen
        cross join lateral (
            select
                chosen.schedule_id, chosen.backfill_id, chosen.is_past, stored.schedule as cron,
                stored.cron_timezone as timezone, chosen.fired_until, chosen.after, chosen.until,
                stored.workflow_name, stored.workflow_class_name as class_name,
                stored.workflow_config_name as config_name,
                case when p_keys is null then dbos._to_json(stored.context) end as context
            from dbos.workflow_schedules as stored
            where stored.schedule_id = chosen.schedule_id
        ) as span
    );
end;
$$;

-- None is present for a worker that is back from an absence, until its heartbeat.
create or replace function dbos._due_spans(p_application text, p_now bigint)
returns json
language plpgsql as $$
begin
    return dbos._spans_due_since(p_application, p_now, dbos._present_since(p_application), null);
end;
$$;

-- Whether the workflow with this id is a run of p_run's schedule. Null if there is none.
create or replace function dbos._is_run_of(p_id text, p_run dbos.workflow_status)
returns boolean
language plpgsql stable as $$
begin
    return (
        select coalesce(
            workflow.schedule_name = p_run.schedule_name,
            -- A row from before dbos_pg was installed may be older than that column too.
            workflow.arrival is null and workflow.name = p_run.name,
            false
        )
        from dbos.workflow_status as workflow
        where workflow.workflow_uuid = p_id
    );
end;
$$;

-- The id for a tick's run, or null if it has one. Like a child's, it passes over others' ids.
create or replace function dbos._free_tick_id(p_id text, p_run dbos.workflow_status)
returns text
language plpgsql stable as $$
declare
    v_is_run boolean := dbos._is_run_of(p_id, p_run);
begin
    while not v_is_run loop
        p_id := dbos._child_id(p_id, 'retried');
        v_is_run := dbos._is_run_of(p_id, p_run);
    end loop;
    -- The workflow that it once passed over may have been deleted since.
    if v_is_run or dbos._is_run_of(dbos._child_id(p_id, 'retried'), p_run) then
        return null;
    end if;
    return p_id;
end;
$$;

-- Enqueues a run for each tick that has none. Its id is the only guard against a second.
-- Raises: 55P03 rather than wait for an open transaction that has one of the ids.
create or replace function dbos._fire_ticks(p_schedule dbos.workflow_schedules, p_span jsonb)
returns void
language plpgsql set lock_timeout = 25 as $$
declare
    v_ticks constant text[] := dbos._text_array(p_span -> 'ticks');
    v_row dbos.workflow_status;
    v_ids text[];
    v_inputs text[];
begin
    if cardinality(v_ticks) = 0 then
        return;
    end if;

    v_row := dbos._draft_run(p_schedule);
    v_row.serialization := coalesce(p_span ->> 'serialization', v_row.serialization);
    -- Else live ticks would queue behind them all.
    if p_span ->> 'backfill_id' is not null then
        v_row.priority := 2147483647;
    end if;

    -- Repeats only if an id was taken between the two statements.
    loop
        select
            array_agg(run.id order by tick.position),
            array_agg(
                coalesce(tick.input, dbos._run_input(p_schedule, tick.at::timestamptz))
                order by tick.position
            )
        into v_ids, v_inputs
        from unnest(v_ticks, dbos._text_array(p_span -> 'inputs'))
            with ordinality as tick (at, input, position)
        cross join lateral dbos._free_tick_id(
            format('sched-%s-%s', p_schedule.schedule_name, tick.at), v_row
        ) as run (id)
        where run.id is not null;

        exit when v_ids is null;
        exit when cardinality(dbos._insert_workflows(v_row, v_ids, v_inputs)) = cardinality(v_ids);
    end loop;
end;
$$;

-- Takes a due span back with its `ticks` as ISO times, how far they reach as `until`, and the
-- `next_at` after that; or with an `error`. Does nothing, and returns false, if another worker has
-- dealt with the span, the schedule has changed, or it or a run's id is busy. Safe to repeat.
-- Locks: the schedule, unless it is busy; then any runs that it cancels, with their descendants.
create or replace function dbos.fire_schedule(span jsonb)
returns boolean
language plpgsql as $$
declare
    v_backfill_id constant bigint := (span ->> 'backfill_id')::bigint;
    v_until bigint := (span ->> 'until')::bigint;
    v_schedule dbos.workflow_schedules;
    v_error text := span ->> 'error';
begin
    select stored.* into v_schedule
    from dbos.workflow_schedules as stored
    where stored.schedule_id = span ->> 'schedule_id'
        and stored.schedule = span ->> 'cron'
        and stored.cron_timezone is not distinct from span ->> 'timezone'
        and (
            v_backfill_id is not null
            or stored.status = 'ACTIVE'
            and stored.fired_until is not distinct from (span ->> 'fired_until')::bigint
        )
    for no key update skip locked;
    if not found then
        return false;
    end if;

    -- A statement of its own, so that it sees what the last holder of the lock did.
    if v_backfill_id is not null and not exists (
        select from dbos.schedule_backfills as asked
        where asked.backfill_id = v_backfill_id
            and asked.fired_until = (span ->> 'fired_until')::bigint
            and dbos._may_backfill(v_schedule, asked)
    ) then
        return false;
    end if;

    begin
        if v_error is not null then
            null;
        elsif v_backfill_id is null then
            perform dbos._fire_live_ticks(v_schedule, span);
        elsif v_schedule.overlap = 'allow' then
            perform dbos._fire_ticks(v_schedule, span);
        else
            v_until := dbos._fire_past_tick(v_schedule, span);
        end if;
    exception
        when lock_not_available then
            return false;
        -- Whatever would fail each time must not undo the spans that share the commit.
        when data_exception or program_limit_exceeded or integrity_constraint_violation
            or raise_exception
        then
            v_error := sqlerrm;
    end;

    if v_error is not null then
        -- The cause may be mended without a change to the schedule, so it is tried again.
        update dbos.workflow_schedules as stored
        set error = v_error, next_fire_at = dbos._now_ms() + 10000
        where stored.schedule_id = v_schedule.schedule_id;
    elsif v_backfill_id is not null then
        delete from dbos.schedule_backfills as asked
        where asked.backfill_id = v_backfill_id and asked.end_at <= v_until;
        update dbos.schedule_backfills as asked
        set fired_until = greatest(asked.fired_until, v_until)
        where asked.backfill_id = v_backfill_id;
        update dbos.workflow_schedules as stored set error = null, next_fire_at = null
        where stored.schedule_id = v_schedule.schedule_id and stored.error is not null;
    else
        update dbos.workflow_schedules as stored
        set error = null,
            fired_until = greatest(v_until, stored.fired_until),
            next_fire_at = (span ->> 'next_at')::bigint,
            last_fired_at = coalesce(
                case stored.overlap when 'allow' then span -> 'ticks' ->> -1 end,
                stored.last_fired_at
            )
        where stored.schedule_id = v_schedule.schedule_id;
    end if;
    return true;
end;
$$;
comment on function dbos.fire_schedule is
'Fires the ticks that a worker has worked out for a span that keep_house gave it.';

-- Safe to repeat.
-- Locks: the schedules, skipping the busy ones.
create or replace function dbos.fire_schedules(spans jsonb)
returns integer
language plpgsql as $$
begin
    return (
        select count(*) filter (where dbos.fire_schedule(given.span))
        from jsonb_array_elements(spans) as given (span)
    );
end;
$$;
comment on function dbos.fire_schedules is
'Calls fire_schedule for each of several spans, and returns how many it fired.';

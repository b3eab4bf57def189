-- Managing schedules. Each function locks the schedule, and raises 22023.

create or replace function dbos._existing_schedule(p_name text)
returns dbos.workflow_schedules
language plpgsql as $$
declare
    v_schedule dbos.workflow_schedules;
begin
    select stored.* into v_schedule
    from dbos.workflow_schedules as stored
    where stored.schedule_name = p_name
    for no key update;

    if not found then
        perform dbos._refuse(format('name %L is not a schedule', p_name));
    end if;
    return v_schedule;
end;
$$;

-- The row of one of a schedule's runs. It has no version, so it goes to the latest.
create or replace function dbos._draft_run(p_schedule dbos.workflow_schedules)
returns dbos.workflow_status
language plpgsql as $$
declare
    v_row dbos.workflow_status := dbos._draft_workflow(jsonb_build_object(
        'workflow_name', p_schedule.workflow_name,
        'class_name', nullif(p_schedule.workflow_class_name, ''),
        'config_name', p_schedule.workflow_config_name,
        'queue_name', p_schedule.queue_name,
        'partition_key', p_schedule.partition_key,
        'application', p_schedule.application_name
    ));
begin
    v_row.schedule_name := p_schedule.schedule_name;
    return v_row;
end;
$$;

-- A trigger, because official clients pause, resume and change schedules directly.
create or replace function dbos._replan_schedule()
returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    new.next_fire_at := null;
    new.error := null;
    if tg_op = 'INSERT'
        or new.schedule <> old.schedule
        or coalesce(new.cron_timezone, 'UTC') <> coalesce(old.cron_timezone, 'UTC')
        or (new.status <> old.status and not new.automatic_backfill)
    then
        new.fired_until := dbos._now_ms();
    end if;

    if new.status <> old.status and new.status = 'ACTIVE' then
        new.resumed_at := dbos._now_ms();
    elsif new.status <> old.status and not new.automatic_backfill then
        new := dbos._without_waiting_tick(new);
    end if;
    if new.waiting_tick is null and (new.status <> old.status or new.overlap = 'allow') then
        new.held_since := null;
    end if;
    -- Missed ticks are given up as they would be if they had not become a backfill.
    if new.fired_until <> old.fired_until or old.automatic_backfill and not new.automatic_backfill
    then
        delete from dbos.schedule_backfills as asked
        where asked.schedule_id = old.schedule_id and asked.is_automatic;
    end if;
    perform dbos._wake_housekeepers();
    return new;
end;
$$;

create or replace trigger dbos_pg_replan
before insert or update of schedule, cron_timezone, status on dbos.workflow_schedules
for each row execute function dbos._replan_schedule();

-- Writes a schedule's settings, once sure that it could fire.
create or replace function dbos._store_schedule(p_schedule dbos.workflow_schedules)
returns void
language plpgsql as $$
begin
    p_schedule.application_name := (dbos._draft_run(p_schedule)).application_name;
    if p_schedule.overlap <> 'allow' and not exists (
        select from dbos.workflow_schedules as stored
        where stored.schedule_name = p_schedule.schedule_name and stored.overlap <> 'allow'
    ) then
        perform dbos._track_earlier_runs(p_schedule.schedule_name);
    end if;

    insert into dbos.workflow_schedules as stored (
        schedule_id, schedule_name, workflow_name, workflow_class_name, workflow_config_name,
        schedule, cron_timezone, queue_name, partition_key, context, automatic_backfill,
        application_name, overlap
    )
    values (
        gen_random_uuid(), p_schedule.schedule_name, p_schedule.workflow_name,
        p_schedule.workflow_class_name, p_schedule.workflow_config_name,
        p_schedule.schedule, p_schedule.cron_timezone, p_schedule.queue_name,
        p_schedule.partition_key, p_schedule.context, p_schedule.automatic_backfill,
        p_schedule.application_name, coalesce(p_schedule.overlap, 'allow')
    )
    on conflict (schedule_name) do update
    set workflow_name = excluded.workflow_name,
        workflow_class_name = excluded.workflow_class_name,
        workflow_config_name = excluded.workflow_config_name,
        schedule = excluded.schedule,
        cron_timezone = excluded.cron_timezone,
        queue_name = excluded.queue_name,
        partition_key = excluded.partition_key,
        context = excluded.context,
        automatic_backfill = excluded.automatic_backfill,
        application_name = excluded.application_name,
        -- The launch of a release that has no such option must not let runs overlap again.
        overlap = coalesce(p_schedule.overlap, stored.overlap);
end;
$$;

create or replace function dbos.create_schedule(
    name text,
    workflow_name text,
    cron text,
    timezone text default null,
    queue_name text default null,
    partition_key text default null,
    context json default null,
    automatic_backfill boolean default false,
    class_name text default null,
    config_name text default null,
    application text default null,
    replace boolean default false,
    version text default null,
    declared boolean default false,
    overlap text default null
)
returns void
language plpgsql as $$
#variable_conflict use_variable
declare
    v_new dbos.workflow_schedules;
    v_old dbos.workflow_schedules;
    v_owner text;
    v_is_current boolean;
    v_declared jsonb;
begin
    v_new.schedule_name := dbos._required_name('name', name);
    v_new.workflow_name := workflow_name;
    v_new.workflow_class_name := class_name;
    v_new.workflow_config_name := config_name;
    v_new.schedule := dbos._checked_cron(cron);
    v_new.cron_timezone := dbos._checked_timezone(timezone);
    v_new.queue_name := queue_name;
    v_new.partition_key := partition_key;
    v_new.context := coalesce(dbos._checked_payload('context', context::text), 'null');
    v_new.automatic_backfill := coalesce(automatic_backfill, false);
    v_new.overlap := dbos._checked_overlap(overlap);

    -- There may be no row to lock yet.
    perform pg_advisory_xact_lock(hashtextextended('dbos_pg schedule ' || name, 0));
    select stored.* into v_old
    from dbos.workflow_schedules as stored
    where stored.schedule_name = name
    for no key update;
    v_owner := v_old.application_name;
    v_is_current := coalesce(version = dbos._latest_version(application), true);

    if found and replace is not true then
        perform dbos._refuse(
            format('name %L is a schedule already', name),
            'Call dbos.update_schedule(), or pass replace => true.'
        );
    elsif v_owner <> application then
        perform dbos._refuse(
            format('name %L is a schedule of application %L', name, v_owner),
            'Schedule names are unique across applications.'
        );
    elsif found and not v_is_current then
        -- Ticks go to the latest version, which may not serve what an older one declares.
        return;
    end if;
    v_new.application_name := coalesce(application, v_owner);
    if declared then
        v_new.overlap := coalesce(v_new.overlap, 'allow');
    end if;
    perform dbos._store_schedule(v_new);
    v_new := dbos._existing_schedule(name);
    perform dbos._check_tick_arguments(v_new, dbos._is_strict() and v_is_current);

    if declared is not true then
        perform dbos._warn_if_declared(
            'schedule', name, v_new.application_name, dbos._schedule_settings(v_new)
        );
        return;
    end if;
    delete from dbos.declared_schedules as stored where stored.name = name
    returning stored.settings into v_declared;
    insert into dbos.declared_schedules (name, version, settings)
    values (name, version, dbos._schedule_settings(v_new));
    if v_old.schedule_id is not null then
        perform dbos._warn_of_undoing(
            'schedule', name, dbos._schedule_settings(v_old), dbos._schedule_settings(v_new),
            v_declared
        );
    end if;
end;
$$;
comment on function dbos.create_schedule is
'Runs a workflow at each tick of a cron expression, with the arguments (scheduled_time, context).';

create or replace function dbos.update_schedule(
    name text,
    cron text default null,
    timezone text default null,
    queue_name text default dbos._unchanged_text(),
    partition_key text default dbos._unchanged_text(),
    context json default null,
    automatic_backfill boolean default null,
    overlap text default null
)
returns void
language plpgsql as $$
declare
    v_new dbos.workflow_schedules := dbos._existing_schedule(name);
begin
    if cron is not null then
        v_new.schedule := dbos._checked_cron(cron);
    end if;
    if queue_name is distinct from dbos._unchanged_text() then
        v_new.queue_name := queue_name;
    end if;
    if partition_key is distinct from dbos._unchanged_text() then
        v_new.partition_key := partition_key;
    end if;
    v_new.cron_timezone := coalesce(dbos._checked_timezone(timezone), v_new.cron_timezone);
    v_new.context := coalesce(dbos._checked_payload('context', context::text), v_new.context);
    v_new.automatic_backfill := coalesce(automatic_backfill, v_new.automatic_backfill);
    v_new.overlap := coalesce(dbos._checked_overlap(overlap), v_new.overlap);
    perform dbos._store_schedule(v_new);
    perform dbos._check_tick_arguments(v_new, dbos._is_strict());
    perform dbos._warn_if_declared(
        'schedule', name, v_new.application_name, dbos._schedule_settings(v_new)
    );
end;
$$;
comment on function dbos.update_schedule is 'Changes the settings of a schedule that are given.';

create or replace function dbos._set_schedule_status(p_name text, p_status text)
returns void
language plpgsql as $$
begin
    perform dbos._existing_schedule(p_name);
    update dbos.workflow_schedules as stored set status = p_status
    where stored.schedule_name = p_name;
end;
$$;

create or replace function dbos.pause_schedule(name text)
returns void
language plpgsql as $$
begin
    perform dbos._set_schedule_status(name, 'PAUSED');
end;
$$;
comment on function dbos.pause_schedule is 'Stops a schedule from firing.';

create or replace function dbos.resume_schedule(name text)
returns void
language plpgsql as $$
begin
    perform dbos._set_schedule_status(name, 'ACTIVE');
end;
$$;
comment on function dbos.resume_schedule is
'Lets a paused schedule fire again. With automatic_backfill it makes up for the pause.';

create or replace function dbos.delete_schedule(name text)
returns void
language plpgsql as $$
begin
    perform dbos._warn_if_declared(
        'schedule', name, (dbos._existing_schedule(name)).application_name, null
    );
    delete from dbos.workflow_schedules as stored where stored.schedule_name = name;
end;
$$;
comment on function dbos.delete_schedule is 'Deletes a schedule. The runs that it has fired stay.';

create or replace function dbos.trigger_schedule(name text)
returns text
language plpgsql as $$
declare
    v_schedule constant dbos.workflow_schedules := dbos._existing_schedule(name);
    v_row constant dbos.workflow_status := dbos._draft_run(v_schedule);
    v_now timestamptz;
    v_id text;
begin
    perform dbos._make_way_for_trigger(v_schedule);

    -- A trigger is always a run of its own, so if the id is taken it takes a later one.
    loop
        v_now := greatest(
            clock_timestamp() + dbos._to_interval(dbos._clock_offset_ms()),
            v_now + interval '1 microsecond'
        );
        v_id := format(
            'sched-%s-trigger-%s+00:00',
            name, to_char(v_now at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US')
        );
        exit when v_id = any(
            dbos._insert_workflows(v_row, array[v_id], array[dbos._run_input(v_schedule, v_now)])
        );
    end loop;
    perform dbos._audit('trigger', 'schedule', array[name], jsonb_build_object('run_id', v_id));
    return v_id;
end;
$$;
comment on function dbos.trigger_schedule is
'Runs a schedule''s workflow now, even if it is paused, and returns the id of the run.';

create or replace function dbos.backfill_schedule(
    name text, start_at timestamptz, end_at timestamptz
)
returns void
language plpgsql as $$
#variable_conflict use_variable
declare
    v_schedule constant dbos.workflow_schedules := dbos._existing_schedule(name);
begin
    if dbos._required('start_at', start_at) >= dbos._required('end_at', end_at) then
        perform dbos._refuse('start_at must be before end_at');
    elsif start_at < '1970-01-01 00:00+00' then
        perform dbos._refuse('start_at must not be before 1970');
    end if;

    -- Ticks that are still to come are left to the schedule itself.
    insert into dbos.schedule_backfills (schedule_id, fired_until, end_at)
    select
        v_schedule.schedule_id, dbos._to_instant(start_at),
        least(dbos._to_instant(end_at) - 1, dbos._now_ms())
    where dbos._to_instant(start_at) < dbos._now_ms();
    perform dbos._wake_housekeepers();
    perform dbos._audit(
        'backfill', 'schedule', array[name],
        jsonb_build_object('start_at', start_at, 'end_at', end_at)
    );
end;
$$;
comment on function dbos.backfill_schedule is
'Has workers fire the past ticks between two times, ends excluded, that have no run yet.';

-- Which runs of a schedule have not ended.

-- A trigger, because official clients trigger, cancel and resume runs directly.
create or replace function dbos._track_run()
returns trigger
language plpgsql security definer
set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
    if dbos._has_ended(new.status) then
        delete from dbos.unfinished_runs as run where run.workflow_uuid = new.workflow_uuid;
        -- Only for speed: the next keep_house would see it too.
        perform dbos._wake_housekeepers()
        from dbos.workflow_schedules as stored
        where stored.schedule_name = new.schedule_name and stored.overlap <> 'allow' and (
            stored.waiting_tick is not null or exists (
                select from dbos.schedule_backfills as asked
                where asked.schedule_id = stored.schedule_id
            )
        );
    elsif tg_op = 'INSERT' or dbos._has_ended(old.status) then
        insert into dbos.unfinished_runs (workflow_uuid, schedule_name)
        values (new.workflow_uuid, new.schedule_name)
        on conflict do nothing;
    end if;
    return null;
end;
$$;

create or replace trigger dbos_pg_track_run
after insert or update of status on dbos.workflow_status
for each row when (new.schedule_name is not null) execute function dbos._track_run();

-- For runs that are older than the trigger. It reads all of the schedule's runs, once.
create or replace function dbos._track_earlier_runs(p_name text)
returns void
language plpgsql as $$
begin
    insert into dbos.unfinished_runs (workflow_uuid, schedule_name)
    select workflow.workflow_uuid, p_name
    from dbos.workflow_status as workflow
    where workflow.schedule_name = p_name and not dbos._has_ended(workflow.status)
        and not exists (
            select from dbos.unfinished_runs as run where run.workflow_uuid = workflow.workflow_uuid
        )
    for key share
    on conflict do nothing;
end;
$$;

-- A row outlasts its run if that ended while _track_earlier_runs read it, so the status decides.
-- No tick cancels a run that is cleaning up, or one that makes up for the past.
create or replace function dbos._unfinished_runs(p_name text)
returns table (id text, is_backfill boolean, is_spared boolean)
language sql stable as $$
    select run.workflow_uuid, run.is_backfill, run.is_backfill or workflow.cancel_state is not null
    from dbos.unfinished_runs as run
    cross join lateral (
        select known.status, known.cancel_state from dbos.workflow_status as known
        where known.workflow_uuid = run.workflow_uuid
        offset 0
    ) as workflow
    where run.schedule_name = p_name and not dbos._has_ended(workflow.status);
$$;

-- One of them, or null.
create or replace function dbos._unfinished_run(p_name text)
returns text
language plpgsql stable as $$
begin
    return (select run.id from dbos._unfinished_runs(p_name) as run limit 1);
end;
$$;

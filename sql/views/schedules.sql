create or replace view dbos.schedules as
select
    stored.schedule_name as name,
    stored.workflow_name,
    stored.schedule as cron,
    coalesce(stored.cron_timezone, 'UTC') as timezone,
    stored.status,
    case
        when stored.status = 'ACTIVE' and stored.error is null
            then dbos._to_timestamp(stored.next_fire_at)
    end as next_fire_at,
    dbos._parse_timestamp(stored.last_fired_at) as last_fired_at,
    stored.error,
    stored.queue_name,
    stored.partition_key,
    dbos._to_jsonb(stored.context) as context,
    stored.automatic_backfill,
    exists(
        select 1 from dbos.schedule_backfills as asked
        where asked.schedule_id = stored.schedule_id
    ) as is_backfilling,
    stored.workflow_class_name as class_name,
    stored.workflow_config_name as config_name,
    stored.application_name as application,
    stored.overlap,
    dbos._to_timestamp(dbos._waiting_since(stored)) as waiting_tick,
    stored.skipped_ticks,
    dbos._to_timestamp(stored.last_skipped_at) as last_skipped_at
from dbos.workflow_schedules as stored;
comment on view dbos.schedules is 'One row a schedule: its next tick, or why it cannot fire.';

comment on column dbos.schedules.name is 'Unique across applications.';
comment on column dbos.schedules.workflow_name is 'The workflow that each tick enqueues.';
comment on column dbos.schedules.cron is 'When it ticks.';
comment on column dbos.schedules.timezone is 'The zone that cron is read in.';
comment on column dbos.schedules.status is 'ACTIVE or PAUSED.';
comment on column dbos.schedules.next_fire_at is
'Its next tick. Null if paused, broken or not yet worked out.';
comment on column dbos.schedules.last_fired_at is 'The last tick that it fired.';
comment on column dbos.schedules.error is 'Why it cannot fire.';
comment on column dbos.schedules.queue_name is 'The queue of its workflows.';
comment on column dbos.schedules.partition_key is 'The partition of its workflows.';
comment on column dbos.schedules.context is 'The second argument of its workflows.';
comment on column dbos.schedules.automatic_backfill is
'Whether ticks missed with no worker alive are fired later.';
comment on column dbos.schedules.is_backfilling is 'Whether a backfill has ticks left to fire.';
comment on column dbos.schedules.class_name is 'The class of the workflow, if it is a method.';
comment on column dbos.schedules.config_name is 'The instance of the workflow, if it is a method.';
comment on column dbos.schedules.application is 'The application that fires it.';
comment on column dbos.schedules.overlap is
'What a tick does while a run is unfinished: allow, skip, wait or cancel.';
comment on column dbos.schedules.waiting_tick is 'The tick that waits for a run to end.';
comment on column dbos.schedules.skipped_ticks is 'How many ticks got no run because of overlap.';
comment on column dbos.schedules.last_skipped_at is 'The last of those ticks.';

create or replace function dbos.list_schedules(application text default null)
returns setof dbos.schedules
language sql stable as $$
    select listed.*
    from dbos.schedules as listed
    where coalesce(listed.application = list_schedules.application, true)
    order by listed.name;
$$;
comment on function dbos.list_schedules is 'The schedules, of one application or of all, by name.';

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
    stored.application_name as application
from dbos.workflow_schedules as stored;
comment on view dbos.schedules is 'One row a schedule: its next tick, or why it cannot fire.';

create or replace function dbos.list_schedules(application text default null)
returns setof dbos.schedules
language sql stable as $$
    select listed.*
    from dbos.schedules as listed
    where coalesce(listed.application = list_schedules.application, true)
    order by listed.name;
$$;
comment on function dbos.list_schedules is 'The schedules, of one application or of all, by name.';

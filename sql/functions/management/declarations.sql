-- A launch stores the queues and schedules that its code declares, over any change made since. What
-- it stored is kept, so that both the change and its undoing can be warned of.
-- A declaration changes only under the lock of its queue or schedule.

create or replace function dbos._queue_settings(p_queue dbos.queues)
returns jsonb
language sql stable as $$
    select jsonb_build_object(
        'concurrency', p_queue.concurrency,
        'worker_concurrency', p_queue.worker_concurrency,
        'rate_limit', p_queue.rate_limit_max,
        'rate_period', p_queue.rate_limit_period_sec,
        'partition_concurrency', p_queue.partition_concurrency,
        'partition_worker_concurrency', p_queue.partition_worker_concurrency,
        'partition_rate_limit', p_queue.partition_rate_limit_max,
        'partition_rate_period', p_queue.partition_rate_limit_period_sec,
        'polling_interval', p_queue.polling_interval_sec,
        'is_strict', p_queue.is_strict is true
    );
$$;

create or replace function dbos._schedule_settings(p_schedule dbos.workflow_schedules)
returns jsonb
language sql stable as $$
    select jsonb_build_object(
        'workflow_name', p_schedule.workflow_name,
        'class_name', nullif(p_schedule.workflow_class_name, ''),
        'config_name', p_schedule.workflow_config_name,
        'cron', p_schedule.schedule,
        'timezone', coalesce(p_schedule.cron_timezone, 'UTC'),
        'queue_name', p_schedule.queue_name,
        'partition_key', p_schedule.partition_key,
        'context', encode(sha256(convert_to(p_schedule.context, 'UTF8')), 'hex'),
        'automatic_backfill', p_schedule.automatic_backfill,
        'overlap', p_schedule.overlap
    );
$$;

create or replace function dbos._setting_in_words(p_key text, p_value jsonb)
returns text
language sql immutable as $$
    select case
        when p_value = 'null' then 'none'
        when jsonb_typeof(p_value) = 'string' then quote_literal(p_value #>> '{}')
        when p_key ~ '_(period|interval)$' then dbos._counted(p_value::numeric, 'second')
        else p_value::text
    end;
$$;

-- Such as `concurrency from 2 to 10`. Null if nothing changes. A setting that is still as
-- p_declared has it is left out, since changing that undoes nobody's change.
create or replace function dbos._changes_in_words(p_from jsonb, p_to jsonb, p_declared jsonb)
returns text
language sql immutable as $$
    select string_agg(
        -- A context may be large, or secret.
        setting.key || case when setting.key = 'context' then '' else format(
            ' from %s to %s',
            dbos._setting_in_words(setting.key, setting.value),
            dbos._setting_in_words(setting.key, p_to -> setting.key)
        ) end,
        ', ' order by setting.key collate "C"
    )
    from jsonb_each(p_from) as setting
    where setting.value <> p_to -> setting.key
        and setting.value is distinct from p_declared -> setting.key;
$$;

-- Null p_settings stand for a deletion.
create or replace function dbos._warn_if_declared(
    p_kind text, p_name text, p_application text, p_settings jsonb
)
returns void
language plpgsql as $$
declare
    v_declared jsonb;
    v_changes text;
begin
    select declared.settings into v_declared
    from (
        select queue.version, queue.settings from dbos.declared_queues as queue
        where p_kind = 'queue' and queue.name = p_name
        union all
        select stored.version, stored.settings from dbos.declared_schedules as stored
        where p_kind = 'schedule' and stored.name = p_name
    ) as declared
    where coalesce(declared.version = dbos._latest_version(p_application), true);

    if found and p_settings is null then
        raise warning 'while the code declares % %, the next launch creates it again',
            p_kind, quote_literal(p_name);
    end if;
    v_changes := dbos._changes_in_words(p_settings, v_declared, null);
    if v_changes is not null then
        raise warning 'while the code declares % %, the next launch changes %. To keep this, '
            'change app.%() too', p_kind, quote_literal(p_name), v_changes, p_kind;
    end if;
end;
$$;

create or replace function dbos._warn_of_undoing(
    p_kind text, p_name text, p_from jsonb, p_to jsonb, p_declared jsonb
)
returns void
language plpgsql as $$
declare
    v_changes constant text := dbos._changes_in_words(p_from, p_to, p_declared);
begin
    if v_changes is not null then
        raise warning 'the code''s declaration of % % changed %', p_kind, quote_literal(p_name),
            v_changes;
    end if;
end;
$$;

-- The audit log. Each management function writes to it, in the transaction of its change.

-- An entry for each subject. p_detail has the options of the call, less those that are null.
create or replace function dbos._audit(
    p_action text, p_kind text, p_subjects text[], p_detail jsonb default null
)
returns void
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
begin
    insert into dbos.audit_entries (
        done_at, action, subject_kind, subject, detail,
        role_name, login_name, actor, client, client_address
    )
    select
        v_now, p_action, p_kind, given.subject, nullif(jsonb_strip_nulls(p_detail), '{}'),
        dbos._caller(), session_user, nullif(left(current_setting('dbos.actor', true), 512), ''),
        nullif(current_setting('application_name'), ''), inet_client_addr()
    from unnest(p_subjects) as given (subject);
end;
$$;

-- Where a workflow was asked to go, for the detail of an entry.
create or replace function dbos._placement(p_queue_name text, p_partition_key text, p_version text)
returns jsonb
language sql stable as $$
    select jsonb_build_object(
        'queue_name', p_queue_name, 'partition_key', p_partition_key, 'version', p_version
    );
$$;

-- Each of p_old and p_new has settings and `is_paused`, or is null where there is no such row.
create or replace function dbos._audit_settings(p_kind text, p_name text, p_old jsonb, p_new jsonb)
returns void
language plpgsql as $$
declare
    v_changes jsonb;
begin
    if p_old is null or p_new is null then
        perform dbos._audit(
            case when p_old is null then 'create' else 'delete' end, p_kind, array[p_name],
            coalesce(p_old, p_new) - 'is_paused' - 'name'
        );
        return;
    end if;

    select jsonb_object_agg(setting.key, jsonb_build_array(p_old -> setting.key, setting.value))
    into v_changes
    from jsonb_each(p_new - 'is_paused') as setting
    where setting.value <> p_old -> setting.key;

    if v_changes is not null then
        perform dbos._audit('update', p_kind, array[p_name], v_changes);
    end if;
    if p_old -> 'is_paused' <> p_new -> 'is_paused' then
        perform dbos._audit(
            case when (p_new -> 'is_paused')::boolean then 'pause' else 'resume' end,
            p_kind, array[p_name]
        );
    end if;
end;
$$;

create or replace function dbos._audited_queue(p_queue dbos.queues)
returns jsonb
language plpgsql stable as $$
begin
    return dbos._queue_settings(p_queue) || jsonb_build_object(
        'name', p_queue.name, 'application', p_queue.application_name,
        'is_paused', p_queue.is_paused is true
    );
end;
$$;

-- Triggers, since launches and official clients change these too. A launch that changes nothing
-- leaves no entry.
create or replace function dbos._audit_queue()
returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform dbos._audit_settings(
        'queue', coalesce(new.name, old.name),
        case when tg_op <> 'INSERT' then dbos._audited_queue(old) end,
        case when tg_op <> 'DELETE' then dbos._audited_queue(new) end
    );
    return null;
end;
$$;

create or replace trigger dbos_pg_audit
after insert or update or delete on dbos.queues
for each row execute function dbos._audit_queue();

create or replace function dbos._audited_schedule(p_schedule dbos.workflow_schedules)
returns jsonb
language plpgsql stable as $$
begin
    return dbos._schedule_settings(p_schedule) || jsonb_build_object(
        'name', p_schedule.schedule_name, 'application', p_schedule.application_name,
        'is_paused', p_schedule.status <> 'ACTIVE'
    );
end;
$$;

create or replace function dbos._audit_schedule()
returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform dbos._audit_settings(
        'schedule', coalesce(new.schedule_name, old.schedule_name),
        case when tg_op <> 'INSERT' then dbos._audited_schedule(old) end,
        case when tg_op <> 'DELETE' then dbos._audited_schedule(new) end
    );
    return null;
end;
$$;

-- Not the columns that each tick changes.
create or replace trigger dbos_pg_audit
after insert or delete or update of
schedule_name, application_name, workflow_name, workflow_class_name, workflow_config_name, schedule,
cron_timezone, queue_name, partition_key, context, automatic_backfill, overlap, status
on dbos.workflow_schedules
for each row execute function dbos._audit_schedule();

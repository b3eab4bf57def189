-- The parts of the view dbos.problems.

-- One of each kind of unowned row that a dbos_pg worker should be running by now, with how many
-- there are.
create or replace function dbos._waiting_groups()
returns table (sample_id text, size bigint)
language sql as $$
    select min(workflow.workflow_uuid collate "C") collate "default", count(*)
    from dbos.workflow_status as workflow
    where workflow.status in ('ENQUEUED', 'PENDING')
        and (
            workflow.status = 'ENQUEUED'
            or workflow.owner_xid is null and workflow.executor_id is null
            and coalesce(workflow.wake_at, 0) <= (select dbos._now_ms())
        )
    group by
        workflow.status, workflow.queue_name, workflow.name, workflow.class_name,
        workflow.config_name, workflow.application_name, workflow.application_version,
        workflow.queue_partition_key is null, workflow.log_format;
$$;

-- True for an application that has launched here, but never with a dbos_pg worker.
create or replace function dbos._is_official(p_application text)
returns boolean
language sql stable as $$
    select
        exists (
            select from dbos.application_versions as known
            where known.application_name = p_application
        )
        and not exists (
            select from dbos.workflow_types as known where known.application_name = p_application
        );
$$;

create or replace function dbos._workflow_problems()
returns table (problem text, subject text, workflows bigint, detail text, hint text)
language sql set jit = off as $$
    select why.reason, grouped.sample_id, grouped.size, why.detail, why.hint
    from dbos._waiting_groups() as grouped
    inner join dbos.workflow_status as workflow on grouped.sample_id = workflow.workflow_uuid
    cross join lateral dbos._explain_routing(workflow) as why
    where not (why.reason like 'no_worker%' and dbos._is_official(workflow.application_name))
    union all
    select why.reason, grouped.sample_id, grouped.size, why.detail, why.hint
    from (
        select min(owned.workflow_uuid), count(*)
        from dbos.workflow_status as owned
        where owned.status = 'PENDING' and owned.executor_id is not null
        group by
            owned.application_name, owned.executor_id, substring(owned.owner_xid from '^[^:]*:')
        having not dbos._is_official(owned.application_name)
    ) as grouped (sample_id, size)
    inner join dbos.workflow_status as workflow on grouped.sample_id = workflow.workflow_uuid
    cross join lateral dbos._explain_owner(workflow) as why
    where why.reason <> 'running'
    union all
    select why.reason, grouped.sample_id, grouped.size, why.detail, why.hint
    from (
        select min(parked.workflow_uuid), count(*)
        from dbos.workflow_status as parked
        where parked.status = 'MAX_RECOVERY_ATTEMPTS_EXCEEDED'
        group by parked.application_name, parked.name, parked.end_reason
    ) as grouped (sample_id, size)
    inner join dbos.workflow_status as workflow on grouped.sample_id = workflow.workflow_uuid
    cross join lateral dbos._explain_end(workflow) as why
    union all
    select * from dbos._suspect_problems();
$$;

create or replace function dbos._message_problems()
returns table (problem text, subject text, workflows bigint, detail text, hint text)
language plpgsql set jit = off set plan_cache_mode = force_custom_plan as $$
declare
    v_now constant bigint := dbos._now_ms();
begin
    return query
    select why.reason, grouped.sample_id, grouped.size, why.detail, why.hint
    from (
        select min(workflow.workflow_uuid), count(*)
        from dbos.workflow_status as workflow
        where dbos._is_asleep(workflow, v_now) and workflow.workflow_uuid in (
            select unread.workflow_id from dbos._overlooked_messages(v_now) as unread
        )
        group by workflow.application_name, workflow.name
    ) as grouped (sample_id, size)
    cross join lateral dbos._explain_unread(grouped.sample_id, v_now) as why;
end;
$$;

-- Each wake-up replays a whole history, so a workflow that goes on for ever must shed it.
create or replace function dbos._history_problems()
returns table (problem text, subject text, workflows bigint, detail text, hint text)
language sql set jit = off as $$
    select
        'long_history', min(workflow.workflow_uuid), count(*),
        format(
            'A run of %L has a history of over 2,500 steps, which each wake-up replays. If it '
            'loops, have it call continue_as_new.', workflow.name
        ),
        null
    from dbos.workflow_status as workflow
    where workflow.status = 'PENDING' and (
        select true from dbos.operation_outputs as step
        where step.workflow_uuid = workflow.workflow_uuid and step.function_id >= 2500
        limit 1
    ) and not exists (
        -- It is never replayed.
        select from dbos.sql_workflows as known
        where known.application_name = workflow.application_name and known.name = workflow.name
    )
    group by workflow.application_name, workflow.name;
$$;

-- Queues and partitions where every slot is held by a workflow that waits for one behind it.
create or replace function dbos._slot_problems()
returns table (problem text, subject text, workflows bigint, detail text, hint text)
language sql set jit = off set plan_cache_mode = force_generic_plan set enable_seqscan = off as $$
    -- Materialized, so that holders are counted once, and only those of full scopes are followed.
    with filled as materialized (
        select
            queue.name, scope.partition_key, min(holder.workflow_uuid) as sample_id,
            count(*) as size
        from dbos.queues as queue
        cross join lateral dbos._holders(queue.name, null) as holder
        cross join lateral (
            select null, queue.concurrency
            union all
            select holder.queue_partition_key, queue.partition_concurrency
            where holder.queue_partition_key is not null
        ) as scope (partition_key, most)
        where num_nonnulls(queue.concurrency, queue.partition_concurrency) > 0
        group by queue.name, scope.partition_key, scope.most
        having count(*) >= scope.most
    ),

    stuck as materialized (
        select filled.* from filled
        where not exists (
            select from dbos._holders(filled.name, filled.partition_key) as holder
            where dbos._slot_rival(holder, filled.partition_key) is null
        )
    )

    select distinct why.reason, stuck.sample_id, stuck.size, why.detail, why.hint
    from stuck
    inner join dbos.workflow_status as workflow on stuck.sample_id = workflow.workflow_uuid
    cross join lateral dbos._explain_slot_deadlock(workflow) as why;
$$;

-- For each application, the schedules whose ticks its workers are slow to fire, and those whose
-- runs pile up.
create or replace function dbos._schedule_problems()
returns table (problem text, subject text, workflows bigint, detail text, hint text)
language sql set jit = off as $$
    with served as materialized (
        select known.name, dbos._present_since(known.name) as since
        from (select distinct worker.application_name from dbos.worker_leases as worker)
            as known (name)
    ),

    piled as (
        select run.application_name, run.schedule_name, count(*), min(run.created_at)
        from dbos.workflow_status as run
        -- A backfill's runs have a priority, and are meant to wait.
        where run.status = 'ENQUEUED' and run.schedule_name is not null and run.priority = 0
            and run.began_at is null
        group by run.application_name, run.schedule_name
        having min(run.created_at) < least(max(run.created_at), (select dbos._now_ms()) - 60000)
    )

    select
        'schedules_late', (array_agg(stored.schedule_name order by stored.next_fire_at))[1],
        null::bigint,
        format(
            'Workers of application %L are late in firing %s schedule(s), the first due at %s.',
            served.name, count(*), dbos._say_time(min(stored.next_fire_at))
        ),
        'select name, cron, next_fire_at from dbos.schedules order by next_fire_at;'
    from served
    cross join lateral dbos._schedules_of(served.name) as stored
    where stored.status = 'ACTIVE' and stored.error is null
        and stored.next_fire_at < (select dbos._now_ms()) - 5000
        and served.since < (select dbos._now_ms()) - 5000
    group by served.name
    union all
    select
        'scheduled_runs_late', (array_agg(pile.name order by pile.since))[1],
        sum(pile.size)::bigint,
        format(
            'Runs of %s schedule(s) of application %L pile up, the oldest waiting since %s.',
            count(*), pile.application, dbos._say_time(min(pile.since))
        ),
        'select * from dbos.queue_stats;'
    from piled as pile (application, name, size, since)
    group by pile.application;
$$;

-- Vacuum cannot remove what an old transaction might still see, so every queue slows down.
-- Another role's start times are hidden from most, which leaves the age in transactions.
create or replace function dbos._vacuum_problems()
returns table (problem text, subject text, workflows bigint, detail text, hint text)
language sql as $$
    select
        'old_transaction', backend.pid::text, null::bigint,
        concat(
            format('A transaction of role %L', backend.usename),
            ' (' || nullif(backend.application_name, '') || ')',
            ', open since ' || dbos._say_time(dbos._to_instant(backend.xact_start)) || ',',
            ' holds back vacuum.'
        ),
        format('select pg_terminate_backend(%s);', backend.pid)
    from pg_catalog.pg_stat_activity as backend
    where backend.pid <> pg_backend_pid()
        and backend.usename is not null
        and (backend.backend_xid is not null or backend.backend_xmin is not null)
        and (backend.datname = current_database() or backend.backend_xid is not null)
        and (
            dbos._to_instant(backend.xact_start) < dbos._now_ms() - 300000
            or greatest(age(backend.backend_xid), age(backend.backend_xmin)) > 1000000
        )
    union all
    select
        'old_transaction', prepared.gid, null,
        format('Prepared transaction %L holds back vacuum.', prepared.gid),
        format('rollback prepared %L;', prepared.gid)
    from pg_catalog.pg_prepared_xacts as prepared
    where dbos._to_instant(prepared.prepared) < dbos._now_ms() - 300000
    union all
    select
        'old_replication_slot', slot.slot_name::text, null,
        format('Replication slot %L holds back vacuum.', slot.slot_name),
        format('select pg_drop_replication_slot(%L);', slot.slot_name)
    from pg_catalog.pg_replication_slots as slot
    where age(slot.xmin) > 1000000;
$$;

-- Why no worker would take a workflow that has no owner.

create or replace function dbos._explain_queue(p_row dbos.workflow_status)
returns table (reason text, detail text, hint text)
language plpgsql stable as $$
declare
    v_queue dbos.queues;
begin
    if p_row.status = 'PENDING' or p_row.queue_name = dbos._internal_queue() then
        return;
    end if;

    select queue.* into v_queue from dbos.queues as queue where queue.name = p_row.queue_name;
    if not found then
        return query select
            'unknown_queue', format('Its queue, %L, is not registered.', p_row.queue_name),
            dbos._call_hint(
                'register_queue', p_row.queue_name,
                coalesce(', application => ' || quote_literal(p_row.application_name), '')
            );
    end if;

    return query
    select
        'paused_queue', format('Its queue, %L, is paused.', v_queue.name),
        dbos._call_hint('resume_queue', v_queue.name)
    where v_queue.is_paused
    union all
    select
        'foreign_queue',
        format(
            'It is for application %L, but queue %L belongs to %L.',
            p_row.application_name, v_queue.name, v_queue.application_name
        ),
        dbos._guarded_resume_hint(p_row, 'queue_name => ''...''')
    where v_queue.application_name <> p_row.application_name
    union all
    select
        'no_partition_key',
        format('Queue %L is partitioned, and it has no partition key.', v_queue.name),
        dbos._guarded_resume_hint(p_row, 'partition_key => ''...''')
    where dbos._is_partitioned(v_queue) and p_row.queue_partition_key is null;
end;
$$;

-- The live workers that have the code for a row, whatever their versions and queues.
create or replace function dbos._workers_for(p_row dbos.workflow_status)
returns setof dbos.worker_leases
language sql as $$
    select worker.*
    from dbos.worker_leases as worker
    where coalesce(worker.application_name = p_row.application_name, true)
        and dbos._workflow_key(p_row.name, p_row.class_name, p_row.config_name)
            = any(worker.sync_workflows || worker.async_workflows)
        and dbos._is_alive(worker);
$$;

create or replace function dbos._shell_word(p_text text)
returns text
language sql immutable as $$
    select case
        when p_text ~ '^[A-Za-z0-9_.-]+$' then p_text
        else $q$'$q$ || replace(p_text, $q$'$q$, $q$'"'"'$q$) || $q$'$q$
    end;
$$;

create or replace function dbos._explain_workers(p_row dbos.workflow_status)
returns table (reason text, detail text, hint text)
language plpgsql as $$
declare
    v_title constant text := dbos._workflow_title(p_row.name, p_row.class_name, p_row.config_name);
    v_live record;
    v_sql dbos.sql_workflows;
begin
    select known.* into v_sql
    from dbos.sql_workflows as known
    where known.name = p_row.name
        and coalesce(known.application_name = p_row.application_name, true);

    select
        count(*) as with_code,
        count(*) filter (where suits.version) as with_version,
        count(*) filter (where suits.version and suits.queue) as with_queue,
        max(worker.log_format) filter (where suits.version and suits.queue) as log_format,
        max(worker.application_version) as some_version,
        max(dbos._latest_version(worker.application_name)) as latest_version
    into v_live
    from dbos._workers_for(p_row) as worker
    cross join lateral (
        select
            coalesce(
                p_row.application_version = worker.application_version, dbos._is_latest(worker)
            ),
            worker.queue_names is null or p_row.queue_name is null
            or p_row.queue_name = any(worker.queue_names || dbos._internal_queue())
    ) as suits (version, queue);

    if v_live.log_format >= coalesce(p_row.log_format, 1) then
        return;
    elsif v_live.with_queue > 0 then
        return query select
            'no_worker_for_log_format',
            format(
                'Its log has format %s, and the live workers for %s read only up to format %s.',
                p_row.log_format, v_title, v_live.log_format
            ),
            'Start a worker with a newer release of dbos_pg.';
    elsif v_live.with_version > 0 then
        return query select
            'no_worker_for_queue',
            format('No live worker for %s serves queue %L.', v_title, p_row.queue_name),
            format('Start a worker with --queue=%s', dbos._shell_word(p_row.queue_name));
    elsif v_live.with_code > 0 then
        return query select
            'no_worker_for_version',
            format(
                'No live worker for %s runs version %L%s.', v_title,
                coalesce(p_row.application_version, v_live.latest_version),
                case when p_row.application_version is null then ', the latest' end
            ),
            case
                when p_row.application_version is null
                    then dbos._call_hint('set_latest_version', v_live.some_version)
                else dbos._call_hint(
                    'set_workflow_version', p_row.workflow_uuid,
                    ', ' || quote_literal(v_live.some_version)
                )
            end;
    elsif v_sql.name is not null then
        return query select
            'no_worker_for_name',
            format('It is a SQL workflow, and role %L is not in dbos.work().', v_sql.role_name),
            format('call dbos.work(application => %L);', v_sql.application_name);
    elsif exists (
        select from dbos.worker_leases as worker
        where coalesce(worker.application_name = p_row.application_name, true)
            and dbos._is_alive(worker)
    ) then
        return query select
            'no_worker_for_name',
            format(
                'No live worker%s has a workflow named %s.',
                ' of application ' || quote_literal(p_row.application_name), v_title
            ),
            'select name, class_name, config_name, application from dbos.catalog;';
    else
        return query select
            'no_worker_for_application',
            concat(
                'No dbos_pg worker is alive',
                ' for application ' || quote_literal(p_row.application_name), '.'
            ),
            'Start one: dbos-pg worker MODULE:APP';
    end if;
end;
$$;

create or replace function dbos._explain_routing(p_row dbos.workflow_status)
returns table (reason text, detail text, hint text)
language sql as $$
    select * from dbos._explain_queue(p_row)
    union all
    select * from dbos._explain_workers(p_row);
$$;

-- For a workflow that nothing holds back but the work before it.
create or replace function dbos._explain_turn(p_row dbos.workflow_status, p_now bigint)
returns table (reason text, detail text, hint text)
language plpgsql stable as $$
declare
    v_ahead bigint;
begin
    if p_row.status = 'PENDING' then
        return query select
            'ready',
            case
                when p_row.wake_at > p_now then format(
                    'Its last run stopped with no outcome, and it runs again at %s.',
                    dbos._say_time(p_row.wake_at)
                )
                else 'It is ready to go on, and waits for a free slot on a worker.'
            end,
            'select * from dbos.workers;';
        return;
    end if;

    select count(*) into v_ahead
    from (
        select from dbos.workflow_status as workflow
        where workflow.status = 'ENQUEUED' and workflow.queue_name = p_row.queue_name
            and (workflow.priority, workflow.created_at, coalesce(workflow.arrival, 0))
                < (p_row.priority, p_row.created_at, coalesce(p_row.arrival, 0))
        order by workflow.priority, workflow.created_at, coalesce(workflow.arrival, 0)
        limit 10000
    ) as ahead;

    return query select
        'queued',
        format(
            'It waits for a free slot on a worker, behind %s on queue %L.',
            case when v_ahead = 10000 then '10000 or more' else v_ahead::text end, p_row.queue_name
        ),
        'select * from dbos.workers;';
end;
$$;

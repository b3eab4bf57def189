-- Managing queues. A change takes effect at each worker's next claim.

-- The defaults of parameters for which null means "remove".
create or replace function dbos._unchanged()
returns integer
language sql immutable as $$
    select -2147483647;
$$;

create or replace function dbos._unchanged_interval()
returns interval
language sql immutable as $$
    select interval '-123456 years';
$$;

create or replace function dbos._unchanged_text()
returns text
language sql immutable as $$
    select E'\x1funchanged';
$$;

create or replace function dbos._checked_seconds(p_argument text, p_duration interval)
returns double precision
language plpgsql as $$
begin
    if p_duration <= interval '0' then
        perform dbos._refuse(p_argument || ' must be positive');
    end if;
    return dbos._checked_duration(p_argument, dbos._to_ms(p_duration)) / 1000.0;
end;
$$;

-- Locks: the queue. Raises: 22023.
create or replace function dbos._existing_queue(p_name text)
returns dbos.queues
language plpgsql as $$
declare
    v_queue dbos.queues;
begin
    select queue.* into v_queue from dbos.queues as queue where queue.name = p_name for update;
    if not found then
        perform dbos._refuse(format('name %L is not a registered queue', p_name));
    end if;
    return v_queue;
end;
$$;

-- Locks: the queue. Raises: 22023.
create or replace function dbos.update_queue(
    name text,
    concurrency integer default dbos._unchanged(),
    worker_concurrency integer default dbos._unchanged(),
    rate_limit integer default dbos._unchanged(),
    rate_period interval default dbos._unchanged_interval(),
    partition_concurrency integer default dbos._unchanged(),
    partition_worker_concurrency integer default dbos._unchanged(),
    partition_rate_limit integer default dbos._unchanged(),
    partition_rate_period interval default dbos._unchanged_interval(),
    polling_interval interval default dbos._unchanged_interval(),
    "strict" boolean default null
)
returns void
language plpgsql as $$
#variable_conflict use_variable
declare
    v_queue dbos.queues := dbos._existing_queue(name);
    v_was_partitioned constant boolean := dbos._is_partitioned(v_queue);
begin
    v_queue.concurrency := dbos._new_limit('concurrency', concurrency, v_queue.concurrency);
    v_queue.worker_concurrency :=
        dbos._new_limit('worker_concurrency', worker_concurrency, v_queue.worker_concurrency);
    v_queue.rate_limit_max := dbos._new_limit('rate_limit', rate_limit, v_queue.rate_limit_max);
    v_queue.rate_limit_period_sec := dbos._new_period(
        'rate', v_queue.rate_limit_max, rate_period, v_queue.rate_limit_period_sec
    );
    v_queue.partition_concurrency := dbos._new_limit(
        'partition_concurrency', partition_concurrency, v_queue.partition_concurrency
    );
    v_queue.partition_worker_concurrency := dbos._new_limit(
        'partition_worker_concurrency', partition_worker_concurrency,
        v_queue.partition_worker_concurrency
    );
    v_queue.partition_rate_limit_max := dbos._new_limit(
        'partition_rate_limit', partition_rate_limit, v_queue.partition_rate_limit_max
    );
    v_queue.partition_rate_limit_period_sec := dbos._new_period(
        'partition_rate', v_queue.partition_rate_limit_max, partition_rate_period,
        v_queue.partition_rate_limit_period_sec
    );
    if polling_interval is distinct from dbos._unchanged_interval() then
        v_queue.polling_interval_sec :=
            coalesce(dbos._checked_seconds('polling_interval', polling_interval), 1);
    end if;

    v_queue.is_strict := coalesce("strict", v_queue.is_strict);

    update dbos.queues as queue
    set concurrency = v_queue.concurrency,
        worker_concurrency = v_queue.worker_concurrency,
        rate_limit_max = v_queue.rate_limit_max,
        rate_limit_period_sec = v_queue.rate_limit_period_sec,
        partition_concurrency = v_queue.partition_concurrency,
        partition_worker_concurrency = v_queue.partition_worker_concurrency,
        partition_rate_limit_max = v_queue.partition_rate_limit_max,
        partition_rate_limit_period_sec = v_queue.partition_rate_limit_period_sec,
        partition_queue = dbos._is_partitioned(v_queue),
        polling_interval_sec = v_queue.polling_interval_sec,
        is_strict = v_queue.is_strict,
        updated_at = dbos._now_ms()
    where queue.name = name;

    if dbos._is_partitioned(v_queue) and not v_was_partitioned then
        perform dbos._warn_of_keyless_rows(name);
    end if;
    perform dbos._warn_if_declared(
        'queue', name, v_queue.application_name, dbos._queue_settings(v_queue)
    );
    perform dbos._wake_workers();
end;
$$;
comment on function dbos.update_queue is
'Changes the settings of a queue that are given. Null removes a limit.';

create or replace function dbos._warn_of_keyless_rows(p_queue_name text)
returns void
language plpgsql as $$
begin
    if exists (
        select from dbos.workflow_status as workflow
        where workflow.queue_name = p_queue_name and workflow.status = 'ENQUEUED'
            and workflow.queue_partition_key is null
    ) or exists (
        select from dbos.workflow_status as workflow
        where workflow.queue_name = p_queue_name and workflow.status = 'DELAYED'
            and workflow.queue_partition_key is null
    ) then
        raise warning 'queue % is now partitioned, so its workflows with no key will wait',
            quote_literal(p_queue_name)
            using hint = 'Remove the partition limits until those have started.';
    end if;
end;
$$;

create or replace function dbos._new_limit(p_argument text, p_given integer, p_old integer)
returns integer
language sql as $$
    select case
        when p_given = dbos._unchanged() then p_old
        else dbos._checked_count(p_argument, p_given)
    end;
$$;

create or replace function dbos._new_period(
    p_prefix text, p_limit integer, p_given interval, p_old double precision
)
returns double precision
language plpgsql as $$
declare
    v_seconds double precision := case when p_limit is not null then p_old end;
begin
    if p_given is distinct from dbos._unchanged_interval() then
        v_seconds := dbos._checked_seconds(p_prefix || '_period', p_given);
    end if;
    if (v_seconds is null) <> (p_limit is null) then
        perform dbos._refuse(format('%1$s_limit and %1$s_period go together', p_prefix));
    end if;
    return v_seconds;
end;
$$;

-- Safe to repeat.
-- Locks: the queue. Raises: 22023.
create or replace function dbos.register_queue(
    name text,
    concurrency integer default null,
    worker_concurrency integer default null,
    rate_limit integer default null,
    rate_period interval default null,
    partition_concurrency integer default null,
    partition_worker_concurrency integer default null,
    partition_rate_limit integer default null,
    partition_rate_period interval default null,
    polling_interval interval default null,
    application text default null,
    on_conflict text default 'if_latest_version',
    version text default null,
    declared boolean default false,
    "strict" boolean default null
)
returns void
language plpgsql as $$
#variable_conflict use_variable
declare
    v_policy constant text :=
        dbos._checked_choice('on_conflict', on_conflict, '{if_latest_version,always,never}');
    v_is_new boolean;
    v_is_current boolean;
    v_before dbos.queues;
    v_owner text;
    v_declared jsonb;
    v_settings jsonb;
begin
    if dbos._required_name('name', name) = dbos._internal_queue() then
        perform dbos._refuse(format('name %L is reserved', name));
    end if;

    insert into dbos.queues (name, application_name, priority_enabled, created_at, updated_at)
    values (
        name, dbos._checked_name('application', application), true, dbos._now_ms(), dbos._now_ms()
    )
    on conflict do nothing;
    v_is_new := found;

    v_before := dbos._existing_queue(name);
    v_owner := v_before.application_name;
    if v_owner <> application then
        perform dbos._refuse(
            format('name %L is a queue of application %L', name, v_owner),
            'Queue names are unique across applications.'
        );
    end if;

    v_is_current :=
        v_policy = 'always' or coalesce(version = dbos._latest_version(application), true);
    if declared and v_is_current then
        delete from dbos.declared_queues as queue where queue.name = name
        returning queue.settings into v_declared;
    end if;

    if v_is_new or (v_is_current and v_policy <> 'never') then
        update dbos.queues as queue set application_name = coalesce(v_owner, application)
        where queue.name = name;
        perform dbos.update_queue(
            name, concurrency, worker_concurrency, rate_limit, rate_period, partition_concurrency,
            partition_worker_concurrency, partition_rate_limit, partition_rate_period,
            polling_interval,
            -- A release that has no such option passes neither, and must not turn it off.
            coalesce("strict", case when declared then false end)
        );
    end if;

    if declared and v_is_current then
        if v_policy <> 'never' then
            v_settings := dbos._queue_settings(dbos._existing_queue(name));
        end if;
        insert into dbos.declared_queues (name, version, settings)
        values (name, case when v_policy <> 'always' then version end, v_settings);
        if not v_is_new then
            perform dbos._warn_of_undoing(
                'queue', name, dbos._queue_settings(v_before), v_settings, v_declared
            );
        end if;
    end if;
end;
$$;
comment on function dbos.register_queue is
'Creates a queue, or overwrites its settings as on_conflict allows. Launches pass declared.';

create or replace function dbos._set_paused(p_name text, p_is_paused boolean)
returns void
language plpgsql as $$
begin
    perform dbos._existing_queue(p_name);
    update dbos.queues as queue set is_paused = p_is_paused, updated_at = dbos._now_ms()
    where queue.name = p_name;
    perform dbos._wake_workers();
end;
$$;

create or replace function dbos.pause_queue(name text)
returns void
language plpgsql as $$
begin
    perform dbos._set_paused(name, true);
end;
$$;
comment on function dbos.pause_queue is
'Stops a queue from starting workflows. Those that have started go on.';

create or replace function dbos.resume_queue(name text)
returns void
language plpgsql as $$
begin
    perform dbos._set_paused(name, false);
end;
$$;
comment on function dbos.resume_queue is 'Lets a paused queue start workflows again.';

-- Locks: the queue. Raises: 22023.
create or replace function dbos.delete_queue(name text, force boolean default false)
returns void
language plpgsql as $$
#variable_conflict use_variable
declare
    v_queue constant dbos.queues := dbos._existing_queue(name);
begin
    if force is not true and (
        exists (
            select from dbos.workflow_status as workflow
            where workflow.queue_name = name and workflow.status in ('ENQUEUED', 'PENDING')
        ) or exists (
            select from dbos.workflow_status as workflow
            where workflow.queue_name = name and workflow.status = 'DELAYED'
        )
    ) then
        perform dbos._refuse(
            format('name %L is a queue that has unfinished workflows', name),
            'Let them finish or cancel them. With force => true they wait for the queue to return.'
        );
    end if;

    perform dbos._warn_if_declared('queue', name, v_queue.application_name, null);
    delete from dbos.queues as queue where queue.name = name;
end;
$$;
comment on function dbos.delete_queue is 'Deletes a queue that has no unfinished workflows.';

create or replace function dbos.list_unregistered_queues(names text[])
returns table (name text)
language sql stable as $$
    select distinct given.name
    from unnest(names) as given (name)
    where given.name <> dbos._internal_queue()
        and not exists (select from dbos.queues as queue where queue.name = given.name)
    order by given.name;
$$;
comment on function dbos.list_unregistered_queues is 'Those of the given names that no queue has.';

-- Safe to repeat.
-- Locks: the queue. Raises: 22023; 0A000 for a limit.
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
    version text default null
)
returns void
language plpgsql as $$
#variable_conflict use_variable
declare
    v_policy constant text :=
        dbos._checked_choice('on_conflict', on_conflict, '{if_latest_version,always,never}');
    v_limit constant text := case
        when concurrency is not null then 'concurrency'
        when worker_concurrency is not null then 'worker_concurrency'
        when rate_limit is not null then 'rate_limit'
        when rate_period is not null then 'rate_period'
        when partition_concurrency is not null then 'partition_concurrency'
        when partition_worker_concurrency is not null then 'partition_worker_concurrency'
        when partition_rate_limit is not null then 'partition_rate_limit'
        when partition_rate_period is not null then 'partition_rate_period'
    end;
    v_owner text;
begin
    if dbos._required_name('name', name) = dbos._internal_queue() then
        perform dbos._refuse(format('name %L is reserved', name));
    elsif polling_interval <= interval '0' then
        perform dbos._refuse('polling_interval must be positive');
    elsif v_limit is not null then
        raise exception '% is not supported: queues have no limits', v_limit
            using errcode = '0A000';
    end if;

    insert into dbos.queues as queue (
        name, application_name, polling_interval_sec, priority_enabled, created_at, updated_at
    )
    values (
        name, dbos._checked_name('application', application),
        coalesce(extract(epoch from polling_interval), 1), true, dbos._now_ms(), dbos._now_ms()
    )
    on conflict on constraint queues_name_key do update
    set application_name = coalesce(queue.application_name, excluded.application_name),
        polling_interval_sec = excluded.polling_interval_sec,
        updated_at = excluded.updated_at
    where v_policy = 'always' or (
        v_policy = 'if_latest_version'
        and coalesce(version = dbos._latest_version(application), true)
    );

    select queue.application_name into v_owner from dbos.queues as queue where queue.name = name;
    if v_owner <> application then
        perform dbos._refuse(
            format('name %L is a queue of application %L', name, v_owner),
            'Queue names are unique across applications.'
        );
    end if;
    perform dbos._wake_workers();
end;
$$;
comment on function dbos.register_queue is
'Creates a queue, or overwrites its settings as on_conflict allows.';

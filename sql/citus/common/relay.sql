-- A node's end of a call from the coordinator. It has the caller's rights.

-- Null if this is another node than was meant, as when a shard has just moved.
create or replace function dbos._relay(p_node integer, p_query text, p_settings json)
returns json
language plpgsql set lock_timeout = 0
set datestyle = iso set intervalstyle = postgres set extra_float_digits = 3 as $$
declare
    v_rows json;
begin
    if p_node <> (select own.groupid from pg_catalog.pg_dist_local_group as own) then
        return null;
    end if;
    perform
        set_config('dbos.actor', coalesce(p_settings ->> 'actor', ''), true),
        set_config('dbos.context', coalesce(p_settings ->> 'context', ''), true),
        set_config('dbos.strict', coalesce(p_settings ->> 'strict', ''), true),
        set_config('dbos.traceparent', coalesce(p_settings ->> 'traceparent', ''), true),
        set_config('lock_timeout', coalesce(p_settings ->> 'lock_timeout', '0'), true),
        set_config('timezone', p_settings ->> 'timezone', true);
    -- Postgres cannot prepare a transaction that has notified.
    perform set_config('dbos.notify', 'off', true);
    perform set_config('citus.enable_ddl_propagation', 'off', true);

    perform set_config('dbos.is_relayed', 'on', true);
    execute p_query into v_rows;
    perform set_config('dbos.is_relayed', 'off', true);
    return coalesce(v_rows, '[]');
end;
$$;

-- For master_run_on_worker, which would lose an error's code.
create or replace function dbos._relay_alone(p_node integer, p_query text, p_settings json)
returns json
language plpgsql as $$
declare
    v_detail text;
    v_hint text;
begin
    return dbos._relay(p_node, p_query, p_settings);
exception when others then
    get stacked diagnostics v_detail = pg_exception_detail, v_hint = pg_exception_hint;
    return json_build_object(
        'code', sqlstate, 'message', sqlerrm, 'detail', v_detail, 'hint', v_hint
    );
end;
$$;

-- These have the owner's rights, since a producer may send to a workflow that it may not read.
create or replace function dbos._held_here(p_ids text[])
returns setof text
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select workflow.workflow_uuid from dbos.workflow_status as workflow
    where workflow.workflow_uuid = any(p_ids);
$$;

create or replace function dbos._names_held_here(p_kind text, p_names text[])
returns setof text
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select held.id from dbos._held_here(p_names) as held (id) where p_kind = 'id'
    union all
    select workflow.deduplication_id from dbos.workflow_status as workflow
    where p_kind = 'deduplication' and workflow.deduplication_id = any(p_names);
$$;

-- An enqueue that has committed on the coordinator may still be only prepared here, and unseen.
-- Raises: 55P03.
create or replace function dbos._is_free_here(p_kind text, p_name text)
returns boolean
language plpgsql as $$
declare
    v_prepared constant text[] := array(
        select own.gid from pg_catalog.pg_prepared_xacts as own
        where own.database = current_database()
    );
begin
    for v_look in 1..500 loop
        perform from pg_catalog.pg_prepared_xacts as own where own.gid = any(v_prepared);
        if not found then
            return not exists (select from dbos._names_held_here(p_kind, array[p_name]));
        end if;
        perform pg_sleep(0.01);
    end loop;
    raise exception 'a prepared transaction that has not ended may have enqueued %',
        quote_literal(p_name)
        using errcode = 'lock_not_available', hint = 'See pg_prepared_xacts on its node.';
end;
$$;

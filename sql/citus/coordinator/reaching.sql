-- Running a query on one node, in the caller's transaction. Citus sends a query on one shard to the
-- node that has it, so an empty table beside the tenants' rows is a door to each node. A node is
-- known by its group, which outlasts a failover.

create or replace function dbos._nodes()
returns table (node integer, host text, port integer)
language sql stable as $$
    select known.groupid, known.nodename, known.nodeport
    from pg_catalog.pg_dist_node as known
    where known.groupid <> 0 and known.noderole = 'primary' and known.isactive
    order by known.groupid;
$$;

create or replace function dbos._every_node()
returns integer[]
language sql stable as $$
    select array(select known.node from dbos._nodes() as known);
$$;

-- A node that is only disabled may come back with its workflows.
create or replace function dbos._is_member(p_node integer)
returns boolean
language sql stable as $$
    select exists (select from pg_catalog.pg_dist_node as known where known.groupid = p_node);
$$;

create or replace function dbos._schedule_node()
returns integer
language sql stable as $$
    select own.schedule_node from dbos.citus_cluster as own;
$$;

create or replace function dbos._say_node(p_node integer)
returns text
language sql stable as $$
    select coalesce(
        (
            select known.host || ':' || known.port from dbos._nodes() as known
            where known.node = p_node
        ),
        p_node::text
    );
$$;

-- The node that has a tenant's rows now. 0 is the coordinator.
create or replace function dbos._node_of_tenant(p_tenant text)
returns integer
language plpgsql as $$
declare
    v_shard constant bigint := dbos._shard_of(p_tenant);
begin
    return (
        select min(placed.groupid) from pg_catalog.pg_dist_placement as placed
        where placed.shardid = v_shard
    );
end;
$$;

-- A key whose shard is on the node, or null if it has none. It is the same key each time, so that
-- a transaction keeps to one connection and sees its own writes. A tenant that has a shard to
-- itself is the only key of that shard.
create or replace function dbos._door_to(p_node integer, p_tenant text)
returns text
language plpgsql as $$
begin
    perform from pg_catalog.pg_dist_placement as placed
    inner join pg_catalog.pg_dist_shard as shard on placed.shardid = shard.shardid
    where placed.groupid = p_node and shard.shardminvalue <> shard.shardmaxvalue
        and shard.logicalrelid = (select own.doors::regclass from dbos.citus_cluster as own)
    limit 1;
    for v_number in 1..case when found then 10000 else 0 end loop
        if dbos._node_of_tenant(dbos._sample_key(v_number)) = p_node then
            return dbos._sample_key(v_number);
        end if;
    end loop;
    return case
        when p_tenant is null then null
        when dbos._node_of_tenant(p_tenant) = p_node then p_tenant
    end;
end;
$$;

create or replace function dbos._relayed_settings()
returns json
language sql stable as $$
    select json_build_object(
        'actor', current_setting('dbos.actor', true),
        'context', current_setting('dbos.context', true),
        'strict', current_setting('dbos.strict', true),
        'traceparent', current_setting('dbos.traceparent', true),
        'lock_timeout', current_setting('lock_timeout'),
        'timezone', current_setting('timezone')
    );
$$;

-- A node with no shard, such as one that has been drained, cannot join the transaction. So a write
-- there commits at once, if the caller allows that.
-- Raises: 08006, 22023, and what the query raises.
create or replace function dbos._ask_apart(p_node integer, p_query text, p_writes boolean)
returns json
language plpgsql as $$
declare
    v_answer record;
    v_error json;
begin
    if p_writes and not coalesce(
        nullif(current_setting('dbos.commit_early', true), '')::boolean, false
    ) then
        raise exception 'node % has no tenants, so a change there cannot be part of a transaction',
            dbos._say_node(p_node)
            using errcode = '22023',
                hint = 'To let it commit at once, turn on the setting dbos.commit_early.';
    end if;

    select asked.success, asked.result into v_answer
    from dbos._nodes() as known
    cross join lateral pg_catalog.master_run_on_worker(
        array[known.host], array[known.port],
        array[format(
            'select dbos._relay_alone(%s, %L, %L)', p_node, p_query, dbos._relayed_settings()
        )],
        false
    ) as asked
    where known.node = p_node;
    if not found then
        raise exception 'it is not an active node' using errcode = 'connection_failure';
    elsif not v_answer.success then
        raise exception '%', v_answer.result using errcode = 'connection_failure';
    elsif starts_with(v_answer.result, '{') then
        v_error := v_answer.result;
        raise exception '%', v_error ->> 'message' using
            errcode = v_error ->> 'code', detail = v_error ->> 'detail', hint = v_error ->> 'hint';
    end if;
    return v_answer.result;
end;
$$;

-- The query gives one JSON array, of rows that are arrays of text.
-- Raises: 08006 if the node does not answer, 40001, and what the query raises.
create or replace function dbos._ask(
    p_node integer, p_query text, p_writes boolean, p_tenant text default null
)
returns json
language plpgsql as $$
declare
    v_doors constant text := (select own.doors from dbos.citus_cluster as own);
    v_key text;
    v_rows json;
begin
    -- Again if the shard has just moved. An old snapshot would never show where to.
    for v_attempt in 1..10 loop
        v_key := dbos._door_to(p_node, p_tenant);
        if v_key is null then
            return dbos._ask_apart(p_node, p_query, p_writes);
        end if;
        if p_writes then
            -- Citus prepares only the connections on which it has seen a write.
            execute format('delete from %s where tenant = %L', v_doors, v_key);
            perform dbos._commit_in_two_phases();
        end if;
        -- The aggregate makes one row of none.
        execute format(
            'select dbos._relay($1, $2, $3), count(*) from %s where tenant = %L', v_doors, v_key
        ) into v_rows using p_node, p_query, dbos._relayed_settings();
        if v_rows is not null then
            return v_rows;
        end if;
    end loop;
    raise exception 'a shard of node % has moved since this transaction began',
        dbos._say_node(p_node)
        using errcode = 'serialization_failure', hint = 'Run the transaction again.';
end;
$$;

do $$
begin
    -- A node that has vanished would hold every list up for 30 s. The linter cannot read this name.
    alter function dbos._ask set citus.node_connection_timeout = '3s';
end;
$$;

-- Exactly one of the two is null.
create or replace function dbos._try_to_ask(
    p_node integer, p_query text, out answer json, out fault text
)
language plpgsql as $$
begin
    answer := dbos._ask(p_node, p_query, false);
exception
    when connection_exception or admin_shutdown or crash_shutdown or cannot_connect_now
        or invalid_schema_name
        -- Citus's code for a connection that ends in mid-statement.
        or internal_error
    then
        fault := format('node %s did not answer: %s', dbos._say_node(p_node), sqlerrm);
end;
$$;

-- The rows of each node that answers, with a warning for each that does not.
create or replace function dbos._gather(p_nodes integer[], p_query text)
returns setof json
language plpgsql as $$
declare
    v_node integer;
    v_asked record;
begin
    foreach v_node in array p_nodes loop
        v_asked := dbos._try_to_ask(v_node, p_query);
        if v_asked.fault is not null then
            raise warning '%', v_asked.fault
                using errcode = '01DD1', hint = 'Its rows are left out.';
        end if;
        return query select * from json_array_elements(v_asked.answer);
    end loop;
end;
$$;

-- The rows of every one of the nodes, or an error.
create or replace function dbos._ask_each(p_nodes integer[], p_query text, p_writes boolean)
returns setof json
language sql as $$
    select json_array_elements(dbos._ask(wanted.node, p_query, p_writes))
    from unnest(p_nodes) as wanted (node);
$$;

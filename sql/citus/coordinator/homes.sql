-- A workflow stays on the node where it was enqueued, its home, even when its tenant moves.

create table if not exists dbos.citus_homes (
    name text collate "C" not null,
    kind text not null constraint has_known_kind check (kind in ('id', 'deduplication')),
    node integer not null,
    tenant text not null,
    holder_id text,
    used_at timestamptz not null default now(),
    primary key (name, kind)
);
comment on table dbos.citus_homes is
'The node of each workflow id and deduplication id that was enqueued through the coordinator.';

create or replace function dbos._noted_homes(p_ids text[])
returns table (id text, node integer, tenant text)
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select home.name collate "default", home.node, home.tenant from dbos.citus_homes as home
    where home.name = any(p_ids) and home.kind = 'id' and home.node = any(dbos._every_node());
$$;

-- Children, forks and scheduled runs are born on their nodes, so every node is asked for those.
-- An id that none has gets one that answers, where the engine says so in its own words. If a node
-- did not answer, such an id has a fault instead. Raises: DB001.
create or replace function dbos._homes_of(p_ids text[])
returns table (id text, node integer, tenant text, fault text)
language plpgsql as $$
declare
    v_unknown text[];
    v_found jsonb := '{}';
    v_node integer;
    v_asked record;
    v_id text;
    v_fault text;
    v_answering integer;
begin
    return query select noted.*, null::text from dbos._noted_homes(p_ids) as noted;
    v_unknown := array(
        select unnest(p_ids) except select noted.id from dbos._noted_homes(p_ids) as noted
    );
    if cardinality(v_unknown) = 0 then
        return;
    end if;

    foreach v_node in array dbos._every_node() loop
        v_asked := dbos._try_to_ask(v_node, format(
            'select json_agg(held) from dbos._held_here(%L) as held', v_unknown
        ));
        v_fault := coalesce(v_fault, v_asked.fault);
        continue when v_asked.fault is not null;
        v_answering := v_node;

        select held.id into v_id from json_array_elements_text(v_asked.answer) as held (id)
        where v_found ? held.id;
        if found then
            raise exception 'workflow_id % is on both node % and node %', quote_literal(v_id),
                dbos._say_node((v_found -> v_id)::integer), dbos._say_node(v_node)
                using errcode = 'DB001', hint = 'Connect to the node that you mean.';
        end if;
        select v_found || coalesce(jsonb_object_agg(held.id, v_node), '{}') into v_found
        from json_array_elements_text(v_asked.answer) as held (id);
    end loop;

    return query
    select
        wanted.id, coalesce((v_found -> wanted.id)::integer, v_answering), null::text,
        case when not coalesce(v_found ? wanted.id, false) then v_fault end
    from unnest(v_unknown) as wanted (id);
end;
$$;

-- The ids by node. Raises: 08006 for an id that may be on a node that does not answer, DB001.
create or replace function dbos._by_home(p_ids text[])
returns table (node integer, tenant text, ids text[])
language plpgsql as $$
declare
    v_fault text;
begin
    -- The engine says what a null means.
    if p_ids is null then
        node := dbos._schedule_node();
        return next;
    end if;
    for node, tenant, ids, v_fault in
        select home.node, max(home.tenant), array_agg(home.id), max(home.fault)
        from dbos._homes_of(p_ids) as home
        group by home.node
        -- The order in which a plural takes its locks.
        order by home.node
    loop
        if v_fault is not null then
            raise exception '%', v_fault using errcode = 'connection_failure';
        end if;
        return next;
    end loop;
end;
$$;

-- A plural answers in the order of its ids. The first column of each row is one.
create or replace function dbos._in_order(p_ids text[], p_rows json[])
returns setof json
language sql immutable as $$
    select given.row
    from unnest(p_rows) with ordinality as given (row, number)
    left join (
        select listed.id, min(listed.number)
        from unnest(p_ids) with ordinality as listed (id, number)
        group by listed.id
    ) as wanted (id, number) on given.row ->> 0 = wanted.id
    order by coalesce(wanted.number, array_position(p_ids, null)), given.number;
$$;

-- Notes a name's node unless it has one, and gives the one that stands, with a key for its door.
-- Locks: the name's row. Raises: 42501.
create or replace function dbos._settle(
    p_kind text, p_names text[], p_node integer, p_tenant text, p_holder_id text,
    out node integer, out tenant text
)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    if not has_function_privilege(dbos._caller(), 'dbos.submit_workflows(jsonb)', 'execute') then
        raise exception 'permission denied to enqueue' using errcode = 'insufficient_privilege';
    end if;

    with noted as (
        insert into dbos.citus_homes as home (name, kind, node, tenant, holder_id)
        select distinct given.name, p_kind, p_node, p_tenant, p_holder_id
        from unnest(p_names) as given (name)
        on conflict (name, kind) do update
        set node = case when home.node = any(dbos._every_node()) then home.node else p_node end,
            holder_id = coalesce(p_holder_id, home.holder_id),
            used_at = now()
        returning home.node, home.tenant
    )
    select noted.node, noted.tenant into node, tenant from noted;
end;
$$;

-- An enqueue goes where its id went before, else where its deduplication id did, else to its
-- tenant's node. The first column of the query's rows is an id, or with p_gives_array an array.
-- Raises: 22023, and what the node raises.
create or replace function dbos._enqueue_for(
    p_tenant text, p_query text, p_id text, p_deduplication_id text, p_gives_array boolean
)
returns setof json
language plpgsql as $$
declare
    v_tenant text := coalesce(p_tenant, nullif(current_setting('dbos.tenant', true), ''));
    v_node integer;
    v_rows json;
    v_ids text[];
begin
    if v_tenant is null then
        perform dbos._refuse(
            'an enqueue through a Citus coordinator needs a tenant',
            'Pass tenant= in Python, or call dbos.enqueue_for().'
        );
    end if;
    v_node := dbos._node_of_tenant(v_tenant);
    if v_node = 0 then
        perform dbos._refuse(
            format('tenant %L is on the coordinator, which runs no workflows', v_tenant),
            'Move its shard to a node.'
        );
    end if;

    if dbos._checked_id('deduplication_id', p_deduplication_id) is not null then
        select home.node, home.tenant into v_node, v_tenant
        from dbos._settle('deduplication', array[p_deduplication_id], v_node, v_tenant, null)
            as home;
    end if;
    if dbos._checked_id('workflow_id', p_id) is not null then
        select home.node, home.tenant into v_node, v_tenant
        from dbos._settle('id', array[p_id], v_node, v_tenant, null) as home;
    end if;

    v_rows := dbos._ask(v_node, p_query, true, v_tenant);
    v_ids := case
        when p_gives_array then (v_rows -> 0 ->> 0)::text[]
        else array(select given.row ->> 0 from json_array_elements(v_rows) as given (row))
    end;
    if v_ids <> array[p_id] then
        perform dbos._settle('id', v_ids, v_node, v_tenant, null);
    end if;
    if p_deduplication_id is not null then
        perform
            dbos._settle('deduplication', array[p_deduplication_id], v_node, v_tenant, v_ids[1]);
    end if;
    return query select * from json_array_elements(v_rows);
end;
$$;

-- The hour is for an enqueue that has committed here, and is still only prepared on its node.
-- Locks: those homes, skipping the busy ones.
create or replace function dbos.prune_homes(after_name text default '')
returns text
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    v_last constant text collate "C" := (
        select max(batch.name) from (
            select home.name from dbos.citus_homes as home
            where home.name > after_name order by home.name limit 2000
        ) as batch
    );
    v_batch record;
    v_gone json;
begin
    for v_batch in
        select idle.node, array_agg(idle.id) as ids
        from (
            select home.node, coalesce(home.holder_id, home.name collate "default") as id
            from dbos.citus_homes as home
            where home.name > after_name and home.name <= v_last
                and home.used_at < now() - interval '1 hour'
        ) as idle
        group by idle.node
    loop
        v_gone := case when v_batch.node <> all(dbos._every_node()) then null else (
            dbos._try_to_ask(v_batch.node, format(
                'select json_agg(gone.id) from ('
                'select unnest(%1$L::text[]) except select dbos._held_here(%1$L)) as gone (id) '
                'where not exists (select from pg_catalog.pg_prepared_xacts '
                'where prepared < now() - interval ''30 minutes'')',
                v_batch.ids
            ))
        ).answer end;

        delete from dbos.citus_homes as gone
        where (gone.name, gone.kind) in (
            select home.name, home.kind from dbos.citus_homes as home
            where home.name > after_name and home.name <= v_last and home.node = v_batch.node
                and home.used_at < now() - interval '1 hour'
                and coalesce(home.holder_id, home.name collate "default")
                    in (select json_array_elements_text(v_gone))
            for update skip locked
        );
    end loop;
    return coalesce(v_last, '');
end;
$$;
comment on function dbos.prune_homes(text) is
'Forgets the nodes of a batch of deleted workflows. Pass its result to the next call.';

create or replace function dbos.find_node(workflow_id text)
returns integer
language sql as $$
    select home.node from dbos._by_home(array[workflow_id]) as home;
$$;
comment on function dbos.find_node(text) is
'The node that has a workflow, as in dbos.nodes. For an unknown id, one that answers.';

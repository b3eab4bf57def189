-- A workflow stays on the node where it was enqueued, its home, even when its tenant moves.

create table if not exists dbos.citus_homes (
    name text collate "C" not null,
    kind text not null constraint has_known_kind check (kind in ('id', 'deduplication')),
    node integer not null,
    tenant text,
    used_at timestamptz not null default now(),
    primary key (name, kind)
);
comment on table dbos.citus_homes is
'The node of each workflow id and deduplication id that was enqueued through the coordinator.';

create or replace function dbos._noted_homes(p_ids text[])
returns table (id text, node integer, tenant text)
language sql stable security definer set search_path = pg_catalog, pg_temp as $$
    select home.name collate "default", home.node, home.tenant from dbos.citus_homes as home
    where home.name = any(p_ids) and home.kind = 'id' and dbos._is_member(home.node);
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

-- Raises: 42501.
create or replace function dbos._check_may_place()
returns void
language plpgsql stable as $$
begin
    if not has_function_privilege(dbos._caller(), 'dbos.submit_workflows(jsonb)', 'execute')
        and not has_function_privilege(dbos._caller(), 'dbos.fork_workflow'::regproc, 'execute')
    then
        raise exception 'permission denied to enqueue' using errcode = 'insufficient_privilege';
    end if;
end;
$$;

-- Notes a name's node unless it has one, and gives the one that stands, with a key for its door.
-- Locks: the name's row. Raises: 42501.
create or replace function dbos._settle(
    p_kind text, p_names text[], p_node integer, p_tenant text, out node integer, out tenant text
)
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform dbos._check_may_place();
    with noted as (
        insert into dbos.citus_homes as home (name, kind, node, tenant)
        select distinct given.name, p_kind, p_node, p_tenant
        from unnest(p_names) as given (name)
        on conflict (name, kind) do update
        set node = case when dbos._is_member(home.node) then home.node else p_node end,
            used_at = now()
        returning home.node, home.tenant
    )
    select noted.node, noted.tenant into node, tenant from noted;
end;
$$;

-- False if the name is in use at its home. It asks outside the transaction, whose snapshot may be
-- old, and whose connection is another role's. Locks: the name's row. Raises: 42501, 08006, 55P03.
create or replace function dbos._move_home(p_kind text, p_name text, p_node integer, p_tenant text)
returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    v_home constant record := dbos._settle(p_kind, array[p_name], p_node, p_tenant);
    v_is_free constant boolean := dbos._ask_apart(
        v_home.node,
        format('select json_build_array(dbos._is_free_here(%L, %L))', p_kind, p_name), false
    ) ->> 0;
begin
    update dbos.citus_homes as home set node = p_node, tenant = p_tenant
    where home.name = p_name and home.kind = p_kind and v_is_free;
    return found;
end;
$$;

create or replace function dbos._is_held_at(p_kind text, p_name text, p_node integer, p_tenant text)
returns boolean
language sql as $$
    select json_array_length(dbos._ask(p_node, format(
        'select json_agg(held) from dbos._names_held_here(%L, %L) as held', p_kind, array[p_name]
    ), false, p_tenant)) > 0;
$$;

-- The node where a name is in use, or else p_node, which becomes its home.
-- Locks: the name's row. Raises: 42501, 08006, 55P03.
create or replace function dbos._place(
    p_kind text, p_name text, p_node integer, p_tenant text, out node integer, out tenant text
)
language plpgsql as $$
begin
    select home.node, home.tenant into node, tenant
    from dbos._settle(p_kind, array[p_name], p_node, p_tenant) as home;
    if node = p_node then
        tenant := coalesce(p_tenant, tenant);
    elsif not dbos._is_held_at(p_kind, p_name, node, tenant) then
        if dbos._move_home(p_kind, p_name, p_node, p_tenant) then
            node := p_node;
            tenant := p_tenant;
        end if;
    end if;
end;
$$;

-- A fork is born beside its source, so its id must be free everywhere else.
-- Raises: DB001, and what the node raises.
create or replace function dbos._fork_at_home(p_source_id text, p_id text, p_query text)
returns setof json
language plpgsql as $$
declare
    v_home record;
begin
    select home.node, home.tenant into v_home from dbos._by_home(array[p_source_id]) as home;
    if dbos._checked_id('new_workflow_id', p_id) is not null then
        if (dbos._place('id', p_id, v_home.node, v_home.tenant)).node <> v_home.node then
            raise exception 'new_workflow_id % belongs to a workflow that is not a fork of %',
                quote_literal(p_id), quote_nullable(p_source_id)
                using errcode = 'DB001';
        end if;
    end if;
    return query
    select * from json_array_elements(dbos._ask(v_home.node, p_query, true, v_home.tenant));
end;
$$;

-- The deduplication id of a request, which a debounce makes from its key. Raises: 22023.
create or replace function dbos._deduplication_id_of(p_request jsonb)
returns text
language sql as $$
    select case
        when p_request ? 'debounce_key' then dbos._debounce_options(p_request) else p_request
    end ->> 'deduplication_id';
$$;

-- An enqueue goes where its id is in use, else where its deduplication id is, else to its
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
    v_home record;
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
        from dbos._place('deduplication', p_deduplication_id, v_node, v_tenant) as home;
    end if;
    if dbos._checked_id('workflow_id', p_id) is not null then
        v_home := dbos._place('id', p_id, v_node, v_tenant);
        -- A new workflow there would hold its deduplication id where nobody looks for it.
        if v_home.node <> v_node and p_deduplication_id is not null then
            if not dbos._is_held_at('id', p_id, v_home.node, v_home.tenant) then
                raise exception 'workflow_id % is in use on node % outside this transaction',
                    quote_literal(p_id), dbos._say_node(v_home.node)
                    using errcode = 'serialization_failure',
                        hint = 'Run it again. If it deleted that workflow, commit that first.';
            end if;
        end if;
        v_node := v_home.node;
        v_tenant := v_home.tenant;
    end if;

    v_rows := dbos._ask(v_node, p_query, true, v_tenant);
    v_ids := case
        when p_gives_array then (v_rows -> 0 ->> 0)::text[]
        else array(select given.row ->> 0 from json_array_elements(v_rows) as given (row))
    end;
    if v_ids <> array[p_id] then
        perform dbos._settle('id', v_ids, v_node, v_tenant);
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
        select home.node, home.kind, array_agg(home.name) as names
        from dbos.citus_homes as home
        where home.name > after_name and home.name <= v_last
            and home.used_at < now() - interval '1 hour'
        group by home.node, home.kind
    loop
        v_gone := case when not dbos._is_member(v_batch.node) then to_json(v_batch.names) else (
            dbos._try_to_ask(v_batch.node, format(
                'select json_agg(gone.name) from (select unnest(%1$L::text[]) '
                'except select dbos._names_held_here(%2$L, %1$L)) as gone (name) '
                'where not exists (select from pg_catalog.pg_prepared_xacts '
                'where prepared < now() - interval ''30 minutes'')',
                v_batch.names, v_batch.kind
            ))
        ).answer end;

        delete from dbos.citus_homes as gone
        where (gone.name, gone.kind) in (
            select home.name, home.kind from dbos.citus_homes as home
            where home.name > after_name and home.name <= v_last and home.node = v_batch.node
                and home.kind = v_batch.kind and home.used_at < now() - interval '1 hour'
                and home.name in (select json_array_elements_text(v_gone))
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

-- A workflow's ancestors and children.

-- No index has a parent's children by status, so each is read, and at most p_most are.
create or replace function dbos._count_children(
    p_id text, p_most integer, out children bigint, out by_status jsonb, out has_more boolean
)
language sql stable as $$
    select
        coalesce(sum(counted.amount), 0)::bigint,
        coalesce(jsonb_object_agg(counted.status, counted.amount) filter (
            where counted.amount > 0
        ), '{}'),
        coalesce(bool_or(counted.has_more), false)
    from (
        select
            child.status, count(*) filter (where child.number <= p_most),
            bool_or(child.number > p_most)
        from (
            select coalesce(workflow.status, 'UNKNOWN'), row_number() over ()
            from dbos.workflow_status as workflow
            where workflow.parent_workflow_id = p_id
            limit p_most + 1
        ) as child (status, number)
        group by child.status
    ) as counted (status, amount, has_more);
$$;

-- The workflow, then its parent and so on. An id that was deleted and used again can make a
-- workflow its own ancestor.
create or replace function dbos._lineage(p_id text, p_most integer)
returns text[]
language plpgsql stable as $$
declare
    v_ids text[] := '{}';
    v_id text := p_id;
    v_parent_id text;
begin
    while v_id <> all(v_ids) and cardinality(v_ids) <= p_most loop
        select workflow.parent_workflow_id into v_parent_id
        from dbos.workflow_status as workflow
        where workflow.workflow_uuid = v_id;
        exit when not found;
        v_ids := v_ids || v_id;
        v_id := v_parent_id;
    end loop;
    return v_ids;
end;
$$;

-- Raises: 22023, DB002.
create or replace function dbos._list_family(p_id text, p_max_children integer)
returns table (
    depth integer, workflow_id text, name text, status text, parent_id text,
    created_at timestamptz, completed_at timestamptz, children bigint, children_by_status jsonb,
    has_more_children boolean
)
language plpgsql stable as $$
declare
    v_most_own constant integer := 50000;
    v_most_of_relative constant integer := 1000;
    v_limit constant integer := dbos._checked_count('max_children', coalesce(p_max_children, 50));
    v_lineage constant text[] := dbos._lineage(p_id, 50);
begin
    if cardinality(v_lineage) = 0 then
        perform dbos._not_found(p_id);
    end if;

    return query
    select
        member.depth, workflow.workflow_uuid, workflow.name, workflow.status,
        workflow.parent_workflow_id, dbos._to_timestamp(workflow.created_at),
        dbos._to_timestamp(workflow.completed_at), counted.children, counted.by_status,
        counted.has_more
    from (
        select elder.id, 1 - elder.number::integer, 0
        from unnest(v_lineage) with ordinality as elder (id, number)
        union all
        select listed.id, 1, listed.number
        from unnest(array(
            select child.workflow_uuid
            from (
                select stored.workflow_uuid, stored.status, stored.created_at, stored.arrival
                from dbos.workflow_status as stored
                where stored.parent_workflow_id = p_id
                limit v_most_own
            ) as child
            order by
                array_position(
                    array[
                        'ERROR', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED', 'CANCELLED', 'PENDING',
                        'ENQUEUED', 'DELAYED'
                    ],
                    child.status
                ),
                child.created_at, child.arrival, child.workflow_uuid
            limit v_limit
        )) with ordinality as listed (id, number)
    ) as member (id, depth, number)
    inner join dbos.workflow_status as workflow on member.id = workflow.workflow_uuid
    cross join lateral dbos._count_children(
        member.id, case member.depth when 0 then v_most_own else v_most_of_relative end
    ) as counted
    order by member.depth, member.number;
end;
$$;

-- In SQL, since PL/pgSQL lets no column share a parameter's name. Raises: 22023, DB002.
create or replace function dbos.list_family(workflow_id text, max_children integer default 50)
returns table (
    depth integer, workflow_id text, name text, status text, parent_id text,
    created_at timestamptz, completed_at timestamptz, children bigint, children_by_status jsonb,
    has_more_children boolean
)
language sql stable
set jit = off set enable_seqscan = off set enable_bitmapscan = off set enable_hashjoin = off
set enable_mergejoin = off as $$
    select * from dbos._list_family(workflow_id, max_children);
$$;
comment on function dbos.list_family is
'A workflow, its ancestors and its children, the failed first, each with its children by status.';

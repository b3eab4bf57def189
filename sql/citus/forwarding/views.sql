-- The coordinator's views show the rows of every node. No condition is passed on, so a view reads
-- them all, and refuses when there are too many.

create or replace function dbos._gather_view(p_view text, p_nodes integer[], p_query text)
returns setof json
language plpgsql as $$
declare
    v_most constant integer := 50000;
    v_rows bigint;
begin
    return query
    select * from dbos._gather(p_nodes, replace(p_query, '{limit}', (v_most + 1)::text));
    get diagnostics v_rows = row_count;
    if v_rows > v_most then
        perform dbos._refuse(
            format('%s has over %s rows, too many to read through a coordinator', p_view, v_most),
            'Use a function such as dbos.list_workflows(), or connect to a node.'
        );
    end if;
end;
$$;

create or replace view dbos.nodes as
select
    known.node,
    known.host,
    known.port,
    asked.fault is null as is_ready,
    asked.fault,
    (asked.answer ->> 0)::bigint as unfinished,
    known.node = dbos._schedule_node() as has_schedules
from dbos._nodes() as known
cross join lateral dbos._try_to_ask(
    known.node,
    'select json_build_array(sum(enqueued + delayed + running + suspended)) from dbos.queue_stats'
) as asked;
comment on view dbos.nodes is
'The nodes of a Citus cluster. One is ready once it has been migrated, and while it answers.';

do $$
declare
    v_view record;
    v_columns record;
    v_rows text;
begin
    for v_view in
        select own.oid, own.relname as name, merging.merged
        from pg_catalog.pg_class as own
        left join (
            values
            ('queue_stats', 'name'), ('versions', 'name'),
            ('catalog', 'name, class_name, config_name, application')
        ) as merging (name, merged) on own.relname = merging.name
        where own.relnamespace = 'dbos'::regnamespace and own.relkind = 'v'
            and own.relname = any(dbos._relation_names())
    loop
        select
            texts.there, texts.here, columns.kept, columns.combined
        into v_columns
        from (
            select
                array_agg(stored.attname::text order by stored.attnum) as names,
                array_agg(
                    format_type(stored.atttypid, stored.atttypmod) || coalesce(
                        ' collate ' || nullif(stored.attcollation, 0)::regcollation, ''
                    ) order by stored.attnum
                ) as types,
                string_agg(format('%I', stored.attname), ', ' order by stored.attnum) as kept,
                -- Counts are added, and a limit is that of one node.
                string_agg(format(case
                    when stored.attname = any(string_to_array(v_view.merged, ', ')) then '%1$I'
                    when stored.atttypid = 'bigint'::regtype then 'sum(%1$I)::bigint as %1$I'
                    when stored.atttypid = 'boolean'::regtype then 'bool_or(%1$I) as %1$I'
                    when stored.atttypid = 'interval'::regtype then 'max(%1$I) as %1$I'
                    when stored.atttypid = 'text[]'::regtype then 'max(%1$I) as %1$I'
                    else '(array_agg(%1$I))[1] as %1$I'
                end, stored.attname), ', ' order by stored.attnum) as combined
            from pg_catalog.pg_attribute as stored
            where stored.attrelid = v_view.oid and stored.attnum > 0
        ) as columns
        cross join lateral dbos._columns_of(columns.names, columns.types) as texts;

        v_rows := format('select %s from %s as given (row)', v_columns.here, case
            -- Their numbers and ids are each node's own.
            when v_view.name ~ '^(timing|bulk)_' then format('dbos._only_on_nodes(%L)', v_view.name)
            else format(
                'dbos._gather_view(%L, %s, %L)', v_view.name,
                case v_view.name
                    when 'schedules' then 'array[dbos._schedule_node()]' else 'dbos._every_node()'
                end,
                format(v_columns.there, format('(table %s limit {limit})', v_view.oid::regclass))
            )
        end);

        execute format('create or replace view %s as %s', v_view.oid::regclass, case
            when v_view.merged is not null then format(
                'select %s from (%s) as each_node group by %s',
                v_columns.combined, v_rows, v_view.merged
            )
            when v_view.name = 'problems' then v_rows || $more$
                union all
                select 'node_down', host || ':' || port, null, fault,
                    'If it is new, run: dbos-pg migrate'
                from dbos.nodes where not is_ready$more$
            else v_rows
        end);
    end loop;
end;
$$;

grant select on dbos.nodes to public;

-- The coordinator has an empty engine, for its types, grants and waiting procedures. This gives
-- each public function a body that forwards it. One that has no route is refused by name.

-- The columns of a function's result, as text on the node and typed again here.
create or replace function dbos._columns_of(
    p_names text[], p_types text[], out there text, out here text
)
language sql immutable as $$
    select
        format(
            'select json_agg(array[%s]) from %%s as given (%s)',
            string_agg(format('c%s::text', own.number), ', '), string_agg('c' || own.number, ', ')
        ),
        string_agg(
            format('(given.row ->> %s)::%s as %I', own.number - 1, own.type, own.name), ', '
        )
    from unnest(p_names, p_types) with ordinality as own (name, type, number);
$$;

create or replace function dbos._result_of(p_function regprocedure, out there text, out here text)
language sql stable set search_path = pg_catalog, pg_temp as $$
    select texts.there, texts.here
    from pg_catalog.pg_proc as routine
    inner join pg_catalog.pg_type as result on routine.prorettype = result.oid
    cross join lateral (
        select
            array_agg(own.name order by own.number),
            array_agg(format_type(own.type, null) order by own.number)
        from (
            select given.name, given.type, given.number
            from unnest(routine.proargnames, routine.proallargtypes, routine.proargmodes)
                with ordinality as given (name, type, mode, number)
            where given.mode in ('o', 't')
            union all
            select stored.attname, stored.atttypid, stored.attnum
            from pg_catalog.pg_attribute as stored
            where stored.attrelid = result.typrelid and stored.attnum > 0
                and not stored.attisdropped
            union all
            select 'result', result.oid, 1 where routine.proargmodes is null and result.typrelid = 0
        ) as own (name, type, number)
    ) as columns (names, types)
    cross join lateral dbos._columns_of(columns.names, columns.types) as texts
    where routine.oid = p_function;
$$;

-- An expression for the query that calls a function on a node with this call's arguments.
create or replace function dbos._query_for(p_function regprocedure, p_first text, p_skipped integer)
returns text
language sql stable set search_path = pg_catalog, pg_temp as $$
    select format(
        'format(%L%s)',
        format((dbos._result_of(p_function)).there, format(
            '%s(%s)', replace(p_function::oid::regproc::text, '%', '%%'),
            string_agg('%L::' || format_type(given.type, null), ', ')
        )),
        string_agg(', ' || case
            when given.number = 1 and p_first is not null then p_first
            else '$' || given.number + p_skipped
        end, '')
    )
    from unnest((
        select routine.proargtypes::oid[] from pg_catalog.pg_proc as routine
        where routine.oid = p_function
    )) with ordinality as given (type, number);
$$;

-- Where the functions that name no workflow go, and how several nodes' rows become one answer.
create or replace function dbos._routes()
returns table (names text[], route text, merged text)
language sql immutable as $$
    values
    (array[
        'register_queue', 'update_queue', 'pause_queue', 'resume_queue', 'delete_queue',
        'set_latest_version', 'set_retention', 'set_audit_retention', 'declare_serialization',
        'recover_workflows'
    ], 'every node', null),
    (array['move_workflows'], 'every node', 'select sum(result)::integer from %s'),
    (array[
        'create_schedule', 'update_schedule', 'pause_schedule', 'resume_schedule',
        'delete_schedule', 'trigger_schedule', 'backfill_schedule', 'list_schedules',
        'list_unregistered_queues', 'list_queue_names', 'get_arguments_schema'
    ], 'schedule node', null),
    (array['check_invariants'], 'gather', null),
    (array['count_workflows'], 'gather', 'select least(sum(result), max_count)::bigint from %s'),
    (
        array['list_workflows'], 'gather',
        'select * from %s order by case when oldest_first then created_at end, '
        'case when oldest_first then workflow_id end, created_at desc, workflow_id desc '
        'limit max_rows'
    ),
    (
        array['list_latest_errors'], 'gather',
        'select * from %s order by completed_at desc limit max_rows'
    ),
    (
        array['list_activity'], 'gather',
        'select min(starts_at), sum(created)::bigint, sum(succeeded)::bigint, sum(failed)::bigint, '
        'sum(cancelled)::bigint, sum(backlog)::bigint '
        'from (select *, row_number() over () - 1 as number from %s) as numbered '
        'group by number %% buckets order by 1'
    ),
    (array['state_stamp', 'lock_if_unchanged'], 'subject', null),
    (
        array[
            'enqueue', 'enqueue_many', 'enqueue_workflow', 'debounce_workflow', 'submit_workflows'
        ],
        'tenant', null
    ),
    -- These keep their bodies.
    (
        array['grant_access', 'revoke_access', 'want_wakeups', 'notifications_function'],
        'here', null
    );
$$;

create or replace function dbos._forwarding_body(p_function regprocedure, p_writes boolean)
returns text
language plpgsql stable set search_path = pg_catalog, pg_temp as $$
declare
    v_routine constant pg_catalog.pg_proc :=
        (select routine from pg_catalog.pg_proc as routine where routine.oid = p_function);
    v_name constant text := v_routine.proname;
    v_parameters constant text[] := v_routine.proargnames[:v_routine.pronargs];
    v_query constant text := dbos._query_for(p_function, null, 0);
    v_writes constant text := p_writes;
    v_route record;
    v_rows text;
begin
    select known.route, known.merged into v_route
    from dbos._routes() as known
    where v_name = any(known.names);

    case
        when v_route.route = 'here' then return null;
        when v_name = 'submit_messages' then return 'select dbos._send_to_homes($1)';
        when v_name = 'check_conditions' then return 'select dbos._check_at_homes($1)';
        when v_name = 'first_finished' then return 'select dbos._first_finished_at_homes($1)';
        when v_name = 'submit_workflows' then v_rows := format(
            'dbos._enqueue_for($1 ->> ''tenant'', %s, '
            'coalesce($1 ->> ''workflow_id'', $1 -> ''ids'' ->> 0), '
            'dbos._deduplication_id_of($1), true)', v_query
        );
        when v_name = 'debounce_workflow' then v_rows := format(
            'dbos._enqueue_for(null, %s, null, dbos._deduplication_id_of(jsonb_build_object('
            '''workflow_name'', workflow_name, ''class_name'', class_name, '
            '''config_name'', config_name, ''debounce_key'', key, ''period_ms'', 0)), false)',
            v_query
        );
        when v_name = 'fork_workflow' then
            v_rows := format('dbos._fork_at_home(workflow_id, new_workflow_id, %s)', v_query);
        when v_route.route = 'tenant' then v_rows := format(
            'dbos._enqueue_for(null, %s, %s, %s, false)', v_query,
            case when 'workflow_id' = any(v_parameters) then 'workflow_id' else 'null' end,
            case when 'deduplication_id' = any(v_parameters) then 'deduplication_id' else 'null' end
        );
        when v_route.route = 'every node' then
            v_rows := format('dbos._ask_each(dbos._every_node(), %s, true)', v_query);
        when v_route.route = 'schedule node' then v_rows := format(
            'dbos._ask_each(array[dbos._schedule_node()], %s, %s)', v_query, v_writes
        );
        when v_route.route = 'subject' then v_rows := format(
            'dbos.%s(array[case lower($1) when ''workflow'' then dbos.find_node($2) '
            'else dbos._schedule_node() end], %s%s)',
            -- A page must show while a node is down. It then has no stamp, and changes nothing.
            case when p_writes then '_ask_each' else '_gather' end, v_query,
            case when p_writes then ', true' end
        );
        when v_route.route = 'gather' then
            v_rows := format('dbos._gather(dbos._every_node(), %s)', v_query);
        when v_parameters[1] in ('workflow_id', 'destination_id') then v_rows := format(
            '(select json_array_elements(dbos._ask(node, %s, %s, tenant)) '
            'from dbos._by_home(array[$1]))', v_query, v_writes
        );
        when v_parameters[1] = 'workflow_ids' then v_rows := format(
            'dbos._in_order($1, array(select json_array_elements(dbos._ask(node, %s, %s, tenant)) '
            'from dbos._by_home($1)))',
            dbos._query_for(p_function, 'ids', 0), v_writes
        );
        else return dbos._refusing_body(p_function);
    end case;

    return format(coalesce(v_route.merged, 'select * from %s'), format(
        '(select %s from %s as given (row)) as merged', (dbos._result_of(p_function)).here, v_rows
    ));
end;
$$;

create or replace function dbos._only_on_nodes(p_name text)
returns setof json
language plpgsql as $$
begin
    perform dbos._refuse(
        format('%s works on each node of a Citus cluster, and not on its coordinator', p_name),
        'dbos.nodes lists them. Start workers with "dbos-pg worker" and the coordinator''s URL.'
    );
    return;
end;
$$;

create or replace function dbos._refusing_body(p_function regprocedure)
returns text
language sql stable set search_path = pg_catalog, pg_temp as $$
    select format(
        'select %s from dbos._only_on_nodes(%L) as given (row)',
        (dbos._result_of(p_function)).here, routine.proname
    )
    from pg_catalog.pg_proc as routine
    where routine.oid = p_function;
$$;

do $$
declare
    v_routine record;
    v_key_type constant text := (
        select format_type(stored.atttypid, null) from pg_catalog.pg_attribute as stored
        where stored.attrelid = (select own.doors::regclass from dbos.citus_cluster as own)
            and stored.attnum = 1
    );
    v_body text;
begin
    execute format(
        'create or replace function dbos._shard_of(p_tenant text) returns bigint '
        'language sql as %L',
        format(
            'select pg_catalog.get_shard_id_for_distribution_column(%L, p_tenant::%s)',
            (select own.doors from dbos.citus_cluster as own), v_key_type
        )
    );
    execute format(
        'create or replace function dbos._sample_key(p_number integer) returns text '
        'language sql immutable as %L',
        case v_key_type
            when 'uuid' then 'select lpad(p_number::text, 32, ''0'')'
            else 'select p_number::text'
        end
    );

    for v_routine in
        select listed.signature, listed.level, routine.proname as name
        from dbos._listed_routines() as listed
        inner join pg_catalog.pg_proc as routine on listed.signature = routine.oid
        where routine.prokind = 'f' and listed.level <> 'trigger'
            and (listed.level <> 'anyone' or routine.proname = 'find_workflows')
    loop
        v_body := case
            when v_routine.level in ('worker', 'simple_worker')
                then dbos._refusing_body(v_routine.signature)
            else dbos._forwarding_body(
                v_routine.signature, v_routine.level in ('producer', 'operator', 'owner')
            )
        end;
        continue when v_body is null;
        perform dbos._replace_body(v_routine.signature, v_body);

        if v_routine.name = 'enqueue' then
            execute format(
                'create or replace function dbos.enqueue_for(tenant %s, %s) returns text '
                'language sql set search_path = pg_catalog, pg_temp set datestyle = iso '
                'set intervalstyle = postgres as %L',
                v_key_type, pg_get_function_arguments(v_routine.signature),
                format(
                    'select given.row ->> 0 from dbos._enqueue_for('
                    'dbos._required(''tenant'', tenant::text), %s, workflow_id, deduplication_id, '
                    'false) as given (row)',
                    dbos._query_for(v_routine.signature, null, 1)
                )
            );
        end if;
    end loop;
end;
$$;
comment on function dbos.enqueue_for is
'As enqueue, on the node that has this tenant''s rows.';

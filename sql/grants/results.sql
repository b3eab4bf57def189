-- A twin of each function that gives results, with the owner's rights. It is open to all, since a
-- role may be granted just the function, and it checks the caller itself.
do $$
declare
    v_function record;
begin
    for v_function in
        select
            listed.signature, own.proname as name,
            pg_catalog.pg_get_function_identity_arguments(own.oid) as parameters,
            pg_catalog.pg_get_function_result(own.oid) as result,
            case own.proargtypes[0]
                when 'text'::regtype then 'array[$1]'
                when 'text[]'::regtype then '$1'
                else 'dbos._text_array(jsonb_path_query_array($1, ''$[*].id''))'
            end as ids,
            (select string_agg('$' || n, ', ') from generate_series(1, own.pronargs) as n)
                as arguments
        from dbos._listed_routines() as listed
        inner join pg_catalog.pg_proc as own on own.oid = listed.signature
        where listed.level = 'results' and own.prokind = 'f' and own.provolatile = 's'
    loop
        execute format(
            'create or replace function dbos.%I(%s) returns %s language sql stable '
            'security definer set search_path = pg_catalog, pg_temp '
            'set plan_cache_mode = force_generic_plan set enable_seqscan = off as %L',
            '_granted_' || v_function.name, v_function.parameters, v_function.result,
            format(
                'select dbos._check_may_read(%L, %s); select * from dbos.%I(%s)',
                v_function.signature, v_function.ids, v_function.name, v_function.arguments
            )
        );
        execute format('alter function %s security invoker', v_function.signature);
    end loop;
end;
$$;

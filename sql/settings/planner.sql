-- Applied after the functions, since replacing a function resets its settings.
--
-- A session keeps its plans, and queue tables go from empty to millions of rows between two
-- analyses. So each entry point is held to the plans that are right at any size: index scans in
-- index order, and nested loops. Internal functions inherit these settings from their callers.
do $$
declare
    v_function regprocedure;
begin
    for v_function in
        select listed.signature
        from dbos._listed_routines() as listed
        inner join pg_catalog.pg_proc as routine on routine.oid = listed.signature
        inner join pg_catalog.pg_language as lang on routine.prolang = lang.oid
        where listed.level not in ('trigger', 'anyone')
            and routine.prokind = 'f' and lang.lanname = 'plpgsql'
    loop
        execute format(
            'alter function %s set plan_cache_mode = force_generic_plan set jit = off '
            'set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off '
            'set enable_incremental_sort = off set enable_hashjoin = off '
            'set enable_mergejoin = off',
            v_function
        );
    end loop;
end;
$$;

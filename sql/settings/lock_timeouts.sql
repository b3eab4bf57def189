-- A batch serves many workflows, so it gives up on a lock rather than stall them all. The worker
-- then finds the item at fault, and tries it alone over another connection.
do $$
declare
    v_function regprocedure;
begin
    for v_function in
        select listed.signature
        from dbos._listed_routines() as listed
        inner join pg_catalog.pg_proc as routine on routine.oid = listed.signature
        where routine.proargnames = array['items', 'item', 'verdict', 'detail']
    loop
        execute format('alter function %s set lock_timeout = 25', v_function);
    end loop;
end;
$$;

-- A simple worker's call is for one workflow, and waits. A lock timeout that its session has is for
-- the workflow's own statements.
do $$
declare
    v_function regprocedure;
begin
    for v_function in
        select listed.signature
        from dbos._listed_routines() as listed
        inner join pg_catalog.pg_proc as routine on routine.oid = listed.signature
        where listed.level = 'simple_worker' and routine.prokind = 'f'
            and routine.proargnames && array['token', 'worker_id']
    loop
        execute format('alter function %s set lock_timeout = 0', v_function);
    end loop;
end;
$$;

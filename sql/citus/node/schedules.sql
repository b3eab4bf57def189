-- One node keeps the schedules, so that each tick fires once. Every worker declares its app's at
-- launch, which on the other nodes does nothing.
select
    dbos._replace_body(
        listed.signature,
        $body$
        select dbos._refuse(
            'schedules are kept on another node of this cluster',
            'Create it through the coordinator.'
        )
        where declared is not true
        $body$
    )
from dbos._listed_routines() as listed
inner join pg_catalog.pg_proc as routine on listed.signature = routine.oid
cross join dbos.citus_cluster as own
where
    routine.proname = 'create_schedule'
    and own.schedule_node <> (select here.groupid from pg_catalog.pg_dist_local_group as here);

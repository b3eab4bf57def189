-- Run on the coordinator with propagation on: two empty distributed tables, which Citus also gives
-- to each node that is added. The table to colocate with is the setting dbos.tenants.
do $$
declare
    v_tenants constant regclass := to_regclass(current_setting('dbos.tenants'));
    v_prefix constant text := 'dbos_pg_citus.of_' || left(md5('dbos'), 16);
    v_key_type regtype;
begin
    select stored.atttypid into v_key_type
    from pg_catalog.pg_dist_partition as spread
    inner join pg_catalog.pg_attribute as stored on spread.logicalrelid = stored.attrelid
    where spread.logicalrelid = v_tenants and spread.partmethod = 'h'
        and stored.attname = pg_catalog.column_to_column_name(spread.logicalrelid, spread.partkey);
    if not found then
        raise exception '% is not a table that is distributed by a column',
            quote_literal(current_setting('dbos.tenants'));
    elsif v_key_type <> all('{smallint, integer, bigint, text, varchar, uuid}'::regtype[]) then
        raise exception 'its tenants are of type %, not integers, text or UUIDs', v_key_type;
    end if;

    if to_regclass(v_prefix || '_doors') is null then
        create schema if not exists dbos_pg_citus;
        grant usage on schema dbos_pg_citus to public;
        execute format(
            'create table %1$s_doors (tenant %2$s primary key constraint is_empty check (false));'
            'create table %1$s_two_phase ('
            'never integer primary key constraint is_empty check (false))',
            v_prefix, v_key_type
        );
        perform pg_catalog.create_distributed_table(
            (v_prefix || '_doors')::regclass, 'tenant', colocate_with => v_tenants::text
        );
        perform pg_catalog.create_distributed_table(
            (v_prefix || '_two_phase')::regclass, 'never', shard_count => 1
        );
        execute format(
            'grant select, insert, delete on %1$s_doors, %1$s_two_phase to public', v_prefix
        );
    end if;
    perform set_config('dbos.table_prefix', v_prefix, true);
end;
$$;

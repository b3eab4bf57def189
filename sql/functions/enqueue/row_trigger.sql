-- A string if a float cannot hold it, since readers would round a number.
create or replace function dbos._exact_json(p_number numeric)
returns json
language sql stable set extra_float_digits = 1 as $$
    select case
        when length(p_number::text) > 300 then to_json(p_number::text)
        when p_number = p_number::float8::text::numeric then to_json(p_number)
        else to_json(p_number::text)
    end;
$$;

-- A row as JSON, with its decimals and bytes as payloads have them.
create or replace function dbos._row_as_payload(p_row anyelement, p_table oid)
returns json
language plpgsql stable set bytea_output = 'hex' as $$
declare
    v_json json := to_json(p_row);
begin
    if v_json::text !~ E'[0-9.]{16}|"\\\\\\\\x' then
        return v_json;
    end if;

    execute (
        select format('select to_json(own.*) from (select %s) as own', string_agg(format(
            case coalesce(nullif(kind.typbasetype, 0), kind.oid)
                when 'numeric'::regtype then 'dbos._exact_json(($1).%1$I) as %1$I'
                when 'bytea'::regtype
                    then 'replace(encode(($1).%1$I, ''base64''), chr(10), '''') as %1$I'
                else '($1).%1$I'
            end,
            field.attname
        ), ', ' order by field.attnum))
        from pg_catalog.pg_attribute as field
        inner join pg_catalog.pg_type as kind on field.atttypid = kind.oid
        where field.attrelid = p_table and field.attnum > 0 and not field.attisdropped
    ) into v_json using p_row;
    return v_json;
end;
$$;

-- With the rights of whoever writes the row, since making JSON of it may call any cast.
-- Raises: 22023, 42501.
create or replace function dbos.enqueue_row()
returns trigger
language plpgsql as $$
begin
    -- Before it is written, a row may yet be changed, or dropped by `on conflict`.
    if tg_when <> 'AFTER' or tg_level <> 'ROW' then
        perform dbos._refuse(format(
            'trigger %L calls dbos.enqueue_row, so it must be AFTER and FOR EACH ROW', tg_name
        ));
    elsif tg_nargs not between 1 and 2 then
        perform dbos._refuse(format(
            'trigger %L must give dbos.enqueue_row a workflow''s name, and perhaps a queue', tg_name
        ));
    end if;

    perform dbos.enqueue(
        tg_argv[0],
        json_build_array(
            dbos._row_as_payload(case tg_op when 'DELETE' then old else new end, tg_relid)
        ),
        tg_argv[1],
        attributes => jsonb_build_object(
            'table', (pg_identify_object(
                'pg_class'::regclass, coalesce(pg_partition_root(tg_relid), tg_relid), 0
            )).identity,
            'operation', tg_op
        )
    );
    return null;
end;
$$;
comment on function dbos.enqueue_row is
'A trigger that enqueues a workflow with the row. It takes the workflow''s name, and a queue.';

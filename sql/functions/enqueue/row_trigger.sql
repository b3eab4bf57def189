-- A JSON object, in which a decimal that a float cannot hold is a string. Readers would round it.
create or replace function dbos._with_exact_decimals(p_row json)
returns json
language plpgsql stable set extra_float_digits = 1 as $$
begin
    if p_row::text !~ '[0-9.]{17}' then
        return p_row;
    end if;
    return (
        select json_object_agg(field.key, case
            when field.value::text !~ '^-?[0-9]+[.][0-9]+$' then field.value
            when length(field.value::text) > 300 then to_json(field.value::text)
            when field.value::text::numeric = field.value::text::float8::text::numeric
                then field.value
            else to_json(field.value::text)
        end)
        from json_each(p_row) as field
    );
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
            dbos._with_exact_decimals(to_json(case tg_op when 'DELETE' then old else new end))
        ),
        tg_argv[1],
        attributes => jsonb_build_object(
            'table', tg_table_schema || '.' || tg_table_name, 'operation', tg_op
        )
    );
    return null;
end;
$$;
comment on function dbos.enqueue_row is
'A trigger that enqueues a workflow with the row. It takes the workflow''s name, and a queue.';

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
        pg_catalog.json_build_array(case tg_op when 'DELETE' then old else new end),
        tg_argv[1],
        attributes => pg_catalog.jsonb_build_object(
            'table', tg_table_schema || '.' || tg_table_name, 'operation', tg_op
        )
    );
    return null;
end;
$$;
comment on function dbos.enqueue_row is
'A trigger that enqueues a workflow with the row. It takes the workflow''s name, and a queue.';

-- What a form that starts a workflow needs, beside dbos.catalog.

-- The catalogue's jsonb sorts keys, and a form wants the fields in the order of their declaration.
create or replace function dbos.get_arguments_schema(
    workflow_name text, application text, class_name text default null,
    config_name text default null
)
returns json
language plpgsql stable as $$
#variable_conflict use_variable
begin
    return (
        select dbos._to_json(known.arguments_schema)
        from dbos.workflow_types as known
        where known.name = workflow_name and known.application_name = application
            and known.class_name = coalesce(class_name, '')
            and known.config_name = coalesce(config_name, '')
    );
end;
$$;
comment on function dbos.get_arguments_schema is
'The JSON Schema of a workflow''s arguments as it was registered, with its fields in order.';

-- Unlike dbos.queue_stats, it counts no workflows. Raises: 22023.
create or replace function dbos.list_queue_names(
    application text default null, max_rows integer default 100
)
returns table (name text, is_partitioned boolean)
language plpgsql stable as $$
declare
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
begin
    return query
    select queue.name, dbos._is_partitioned(queue)
    from dbos.queues as queue
    where coalesce(queue.application_name = application, true)
    order by queue.name
    limit v_limit;
end;
$$;
comment on function dbos.list_queue_names is
'The registered queues that an application can use, and whether each needs a partition key.';

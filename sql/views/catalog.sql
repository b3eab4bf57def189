create or replace view dbos.catalog as
select
    known.name,
    nullif(known.class_name, '') as class_name,
    nullif(known.config_name, '') as config_name,
    known.application_name as application,
    known.description,
    dbos._to_jsonb(known.arguments_schema) as arguments_schema,
    dbos._to_jsonb(known.result_schema) as result_schema,
    (
        select count(*)
        from dbos.worker_leases as worker
        where
            worker.application_name = known.application_name
            and dbos._workflow_key(known.name, known.class_name, known.config_name)
            = any(worker.sync_workflows || worker.async_workflows)
            and dbos._is_alive(worker)
    ) as live_workers,
    known.parameters
from dbos.workflow_types as known;
comment on view dbos.catalog is
'What can be enqueued: each workflow that a worker has registered, with its JSON Schemas.';

comment on column dbos.catalog.name is 'The workflow_name to give dbos.enqueue.';
comment on column dbos.catalog.class_name is 'The class_name to give, if any.';
comment on column dbos.catalog.config_name is 'The config_name to give, if any.';
comment on column dbos.catalog.application is 'The application that registered it.';
comment on column dbos.catalog.description is 'The docstring of the function.';
comment on column dbos.catalog.arguments_schema is
'JSON Schema of its arguments. Null if its type hints have none.';
comment on column dbos.catalog.result_schema is
'JSON Schema of its result. Null if its type hint has none.';
comment on column dbos.catalog.live_workers is 'How many live workers have it, of any version.';
comment on column dbos.catalog.parameters is
'The names that an enqueue''s arguments are checked against. Null if they are not checked.';

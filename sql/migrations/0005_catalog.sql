alter table dbos.workflow_types
add column description text,
add column arguments_schema text,
add column result_schema text;

comment on column dbos.workflow_types.description is 'The docstring of the function.';
comment on column dbos.workflow_types.arguments_schema is 'JSON Schema of its named arguments.';
comment on column dbos.workflow_types.result_schema is 'JSON Schema of its result.';

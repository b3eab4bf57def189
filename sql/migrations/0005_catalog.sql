alter table dbos.workflow_types
add column description text,
add column arguments_schema text,
add column result_schema text;

comment on column dbos.workflow_types.description is 'The docstring of the function.';
comment on column dbos.workflow_types.arguments_schema is 'JSON Schema of its named arguments.';
comment on column dbos.workflow_types.result_schema is 'JSON Schema of its result.';

-- For sorting and filtering dbos.workflows by time. The expression is that of dbos._to_timestamp.
create index workflow_status_created_time_idx
on dbos.workflow_status ((
    case
        when created_at > 253402214400000 then 'infinity'
        when created_at < -62135510400000 then '-infinity'
        else to_timestamp(created_at / 1000.0)
    end
));

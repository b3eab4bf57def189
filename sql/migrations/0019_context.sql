-- The context variables that travel with a workflow.

alter table dbos.workflow_status add column context jsonb;
comment on column dbos.workflow_status.context is
'The values of its context variables by name, such as a tenant. Null if it has none.';

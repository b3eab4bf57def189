alter table dbos.workflow_status add column traceparent text;
comment on column dbos.workflow_status.traceparent is
'The W3C trace context of whoever started the workflow, or else of its first traced run.';

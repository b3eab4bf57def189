-- Discarded messages, and what each fork was asked to be.

alter table dbos.notifications add column discarded_at bigint;
comment on column dbos.notifications.discarded_at is
'When an operator discarded it. It then counts as consumed, by no step.';

create table dbos.fork_requests (
    workflow_uuid text primary key
    references dbos.workflow_status on update cascade on delete cascade,
    arguments jsonb not null
);
comment on table dbos.fork_requests is
'The arguments that made each fork, which tell a repeat from another request for the same id.';

-- These have other parameters.
drop function if exists dbos.resume_workflow(text, text, text);
drop function if exists dbos.resume_workflows(text[], text, text);

alter table dbos.workflow_input add column given_digest bytea;
comment on column dbos.workflow_input.given_digest is
'The SHA-256 of the input as it was given, if the workflow has since rewritten it.';

alter table dbos.notifications add column given_digest bytea;
comment on column dbos.notifications.given_digest is
'The SHA-256 of the message as it was sent, if the workflow has since added to it.';

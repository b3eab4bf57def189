-- Discarded messages, what each fork was asked to be, and room for more parameters.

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

alter table dbos.workflow_input add column given_digest bytea;
comment on column dbos.workflow_input.given_digest is
'The SHA-256 of the input as it was given, if the workflow has since rewritten it.';

alter table dbos.notifications add column given_digest bytea;
comment on column dbos.notifications.given_digest is
'The SHA-256 of the message as it was sent, if the workflow has since added to it.';

-- These gain parameters.
do $$
declare
    v_old record;
begin
    for v_old in
        select own.oid::regprocedure as signature, own.proname as name
        from unnest(array[
            'dbos.resume_workflow(text, text, text)',
            'dbos.resume_workflows(text[], text, text)',
            'dbos.list_workflows(text, text, text, timestamptz, timestamptz, text, text, jsonb, '
            'text, text, text, timestamptz, text, boolean, integer, boolean)',
            'dbos.register_queue(text, integer, integer, integer, interval, integer, integer, '
            'integer, interval, interval, text, text, text)',
            'dbos.create_schedule(text, text, text, text, text, text, json, boolean, text, text, '
            'text, boolean, text)',
            'dbos.update_schedule(text, text, text, text, text, json, boolean)'
        ]) as given (signature)
        inner join pg_catalog.pg_proc as own on own.oid = to_regprocedure(given.signature)
    loop
        begin
            execute format('drop function %s', v_old.signature);
        exception when dependent_objects_still_exist then
            -- A user's view or function calls it, and goes on doing so.
            execute format(
                'alter function %s rename to %I', v_old.signature, '_older_' || v_old.name
            );
        end;
    end loop;
end;
$$;

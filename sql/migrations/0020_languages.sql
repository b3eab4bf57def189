-- Workers in other languages, workflows in SQL, and what a producer may read.

create type dbos.taken_workflow as (
    workflow_id text,
    token text,
    name text,
    input json,
    steps json,
    deadline timestamptz,
    cancel_requested boolean,
    context jsonb
);
comment on type dbos.taken_workflow is 'A workflow as a simple worker gets it.';

create type dbos.next_call as (action text, state jsonb, duration interval, topic text);
comment on type dbos.next_call is
'What a SQL workflow does next: the result of go_on, sleep, wait_for_message or finish.';

-- Roles and functions are kept by name, since a dump has no roles, and pg_upgrade no function ids.
create table dbos.worker_roles (
    role_name text not null,
    application_name text not null,
    primary key (role_name, application_name)
);
comment on table dbos.worker_roles is 'The roles that may work only certain applications.';

create table dbos.sql_workflows (
    application_name text not null,
    name text not null,
    role_name text not null,
    function_schema text not null,
    function_name text not null,
    takes_message boolean not null,
    max_attempts integer not null,
    retry_interval interval not null,
    backoff double precision not null,
    max_retry_interval interval not null,
    primary key (application_name, name)
);
comment on table dbos.sql_workflows is
'The functions that are registered as workflows, each with the one role that runs it.';

alter table dbos.workflow_status add column producer text;
comment on column dbos.workflow_status.producer is
'The role that enqueued it, which may read it.';

create table dbos.result_readers (
    role_name text not null,
    function_name text not null,
    primary key (role_name, function_name)
);
comment on table dbos.result_readers is
'Single functions that roles were granted before producers had them. They read every workflow.';

insert into dbos.result_readers (role_name, function_name)
select distinct
    pg_get_userbyid(acl.grantee) as role_name,
    own.proname
from pg_catalog.pg_proc as own
cross join lateral aclexplode(own.proacl) as acl
where
    own.pronamespace = 'dbos'::regnamespace
    and own.proname in (
        'check_conditions', 'event_value', 'first_finished', 'get_event', 'read_stream',
        'request_outcome', 'stream_values', 'workflow_outcomes', 'workflow_result'
    )
    and acl.grantee <> 0
    and not has_table_privilege(acl.grantee, 'dbos.waits', 'select');

alter table dbos.workflow_types
add column parameters jsonb,
add column parameters_version text;
comment on column dbos.workflow_types.parameters is 'Which arguments it takes, and which it needs.';
comment on column dbos.workflow_types.parameters_version is
'The version that has those parameters.';

alter table dbos.queues add column is_strict boolean;
comment on column dbos.queues.is_strict is
'Whether it refuses a workflow that is unknown, or whose arguments do not fit.';

-- These gain parameters.
do $$
declare
    v_old record;
begin
    for v_old in
        select own.oid::regprocedure as signature, own.proname as name
        from unnest(array[
            'dbos.grant_access(text, text)',
            'dbos.register_queue(text, integer, integer, integer, interval, integer, integer, '
            'integer, interval, interval, text, text, text, boolean)',
            'dbos.update_queue(text, integer, integer, integer, interval, integer, integer, '
            'integer, interval, interval)'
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

create table dbos.failure_causes (
    workflow_uuid text primary key
    references dbos.workflow_status on update cascade on delete cascade,
    updated_at bigint not null,
    cause text not null
);
comment on table dbos.failure_causes is
'A cache of the causes of failed and parked workflows. A missing one is worked out when read.';
comment on column dbos.failure_causes.updated_at is
'That of the workflow. Once they differ, the row is out of date and is not used.';

create table dbos.failure_cause_sweep (
    only_row boolean primary key default true constraint has_one_row check (only_row),
    due_at bigint not null default 0,
    status text not null default 'ERROR',
    before_created_at bigint,
    before_id text
);
comment on table dbos.failure_cause_sweep is
'How far housekeeping has got in its search for failures with no stored cause.';

insert into dbos.failure_cause_sweep default values;

-- It gains parameters.
do $$
declare
    v_old constant regprocedure := to_regprocedure(
        'dbos.list_workflows(text, text, text, timestamptz, timestamptz, text, text, jsonb, text, '
        'text, text, timestamptz, text, boolean, integer, boolean, text, text, text, boolean, '
        'text, jsonb)'
    );
begin
    if v_old is not null then
        execute format('drop function %s', v_old);
    end if;
exception when dependent_objects_still_exist then
    -- A user's view or function calls it, and goes on doing so.
    execute format('alter function %s rename to _older_list_workflows', v_old);
end;
$$;

-- Keeps what retries and rewinds forget, and gives the listing more filters.

create table dbos.forgotten_records (
    workflow_uuid text not null references dbos.workflow_status on update cascade on delete cascade,
    round integer not null,
    entry integer not null,
    cause text not null constraint forgetting_cause_is_known check (cause in ('retry', 'rewind')),
    forgotten_at bigint not null,
    reason text,
    step_id integer,
    name text,
    kind text,
    task text,
    attempts integer,
    started_at bigint,
    completed_at bigint,
    output text,
    error text,
    serialization text,
    child_id text,
    primary key (workflow_uuid, round, entry)
);
comment on table dbos.forgotten_records is
'What each retry and rewind took from a workflow. It is for people: no replay reads it.';

do $$
declare
    v_old constant regprocedure := to_regprocedure(
        'dbos.list_workflows(text, text, text, timestamptz, timestamptz, text, text, jsonb, '
        'text, text, text, timestamptz, text, boolean, integer, boolean)'
    );
begin
    if v_old is not null then
        execute format('drop function %s', v_old);
    end if;
exception when dependent_objects_still_exist then
    -- A user's view calls it, and goes on doing so.
    execute format('alter function %s rename to _list_workflows_for_older_views', v_old);
end;
$$;

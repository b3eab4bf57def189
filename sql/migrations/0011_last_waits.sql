create table dbos.last_waits (
    workflow_uuid text primary key
    references dbos.workflow_status on update cascade on delete cascade,
    waits jsonb not null,
    last_step_id integer,
    last_step_completed_at bigint
);
comment on table dbos.last_waits is
'What each workflow was waiting for when it last woke, for a replay to compare with its calls.';

-- dbos._awaits_others takes its place.
drop function if exists dbos._awaits_more(text, integer);

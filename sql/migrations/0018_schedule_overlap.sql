-- What a tick does while a run of its schedule is unfinished.

alter table dbos.workflow_schedules
add column overlap text not null default 'allow'
constraint overlap_is_known check (overlap in ('allow', 'skip', 'wait', 'cancel')),
add column waiting_tick jsonb,
add column skipped_ticks bigint not null default 0,
add column last_skipped_at bigint,
add column held_since bigint,
add column resumed_at bigint;
comment on column dbos.workflow_schedules.waiting_tick is
'The one tick that waits for a run to end, as a span. It has no workflow until then.';
comment on column dbos.workflow_schedules.held_since is
'When a tick was first skipped or made to wait, since the last run was enqueued.';
comment on column dbos.workflow_schedules.resumed_at is 'When its last pause ended.';

alter table dbos.schedule_backfills add column is_automatic boolean not null default false;
comment on column dbos.schedule_backfills.is_automatic is
'Whether these are missed ticks, which automatic_backfill makes up for one at a time.';

create table dbos.unfinished_runs (
    workflow_uuid text primary key
    references dbos.workflow_status on update cascade on delete cascade,
    schedule_name text not null,
    is_backfill boolean not null default false
);
create index unfinished_runs_schedule_idx on dbos.unfinished_runs (schedule_name, workflow_uuid);
comment on table dbos.unfinished_runs is
'The scheduled runs that have not ended, so that a tick need not read through those that have.';

-- These gain a parameter.
do $$
declare
    v_old record;
begin
    for v_old in
        select own.oid::regprocedure as signature, own.proname as name
        from unnest(array[
            'dbos.create_schedule(text, text, text, text, text, text, json, boolean, text, text, '
            'text, boolean, text, boolean)',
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

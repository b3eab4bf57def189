create or replace view dbos.bulk_actions as
select
    run.action_id,
    run.action,
    case
        when run.ended_at is null then 'running'
        when run.was_stopped then 'stopped'
        else 'finished'
    end as status,
    run.description,
    run.total,
    tally.done,
    run.total - run.remaining - tally.done as skipped,
    run.remaining,
    run.outcomes,
    run.is_forced,
    dbos._to_interval(nullif(run.spread_ms, 0)) as spread_over,
    dbos._to_timestamp(run.started_at) as started_at,
    dbos._to_timestamp(run.ended_at) as ended_at,
    case when run.ended_at is null then dbos._to_timestamp(run.next_at::bigint) end as due_at,
    run.role_name,
    run.actor
from dbos.bulk_runs as run
cross join coalesce((run.outcomes -> dbos._done_word(run.action))::integer, 0) as tally (done);
comment on view dbos.bulk_actions is
'Each bulk action that is running or ended in the last 30 days, with its progress.';

comment on column dbos.bulk_actions.action_id is 'Rises with each action. Indexed.';
comment on column dbos.bulk_actions.action is 'retry, cancel, resume or delete.';
comment on column dbos.bulk_actions.status is 'running, finished or stopped.';
comment on column dbos.bulk_actions.description is 'What its starter said that it selects.';
comment on column dbos.bulk_actions.total is 'The distinct ids that it was given.';
comment on column dbos.bulk_actions.done is 'The workflows that it has acted on.';
comment on column dbos.bulk_actions.skipped is 'Those that it has passed over, each for a reason.';
comment on column dbos.bulk_actions.remaining is 'Those that it has not come to, or found locked.';
comment on column dbos.bulk_actions.outcomes is 'How many have each outcome.';
comment on column dbos.bulk_actions.is_forced is 'Whether it goes ahead in spite of cautions.';
comment on column dbos.bulk_actions.spread_over is 'The time over which it is spread, if any.';
comment on column dbos.bulk_actions.started_at is 'When it was started.';
comment on column dbos.bulk_actions.ended_at is 'When it finished or was stopped.';
comment on column dbos.bulk_actions.due_at is
'When its next batch is due. Long past if nobody is carrying it out.';
comment on column dbos.bulk_actions.role_name is 'The role that started it.';
comment on column dbos.bulk_actions.actor is 'The setting dbos.actor of whoever started it.';

create or replace view dbos.bulk_action_items as
select
    item.action_id,
    item.position,
    item.workflow_uuid as workflow_id,
    item.outcome,
    item.reason
from dbos.bulk_items as item;
comment on view dbos.bulk_action_items is 'What became of each workflow of a bulk action.';

comment on column dbos.bulk_action_items.action_id is 'The bulk action. Indexed.';
comment on column dbos.bulk_action_items.position is 'Its turn, from 1. The oldest goes first.';
comment on column dbos.bulk_action_items.workflow_id is 'The workflow, which may be gone.';
comment on column dbos.bulk_action_items.outcome is
'Such as retried, changed, forked or error. Null until its turn.';
comment on column dbos.bulk_action_items.reason is 'Why it was skipped. Null unless it was.';

-- Raises: 22023.
create or replace function dbos.list_bulk_actions(
    action_id bigint default null, before_id bigint default null, max_rows integer default 100
)
returns setof dbos.bulk_actions
language plpgsql stable as $$
#variable_conflict use_variable
declare
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
begin
    return query
    select shown.* from dbos.bulk_actions as shown
    where shown.action_id between coalesce(action_id, 0) and coalesce(action_id, dbos._never())
        and shown.action_id < coalesce(before_id, dbos._never())
    order by shown.action_id desc
    limit v_limit;
end;
$$;
comment on function dbos.list_bulk_actions is
'A page of bulk actions, newest first. For the next, pass the last row''s action_id as before_id.';

-- Raises: 22023.
create or replace function dbos.list_skipped_workflows(
    action_id bigint, after_position integer default 0, max_rows integer default 100
)
returns setof dbos.bulk_action_items
language plpgsql stable as $$
declare
    v_id constant bigint := (dbos._bulk_run(action_id)).action_id;
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
begin
    return query
    select item.* from dbos.bulk_action_items as item
    where item.action_id = v_id and item.reason is not null
        and item.position > coalesce(after_position, 0)
    order by item.position
    limit v_limit;
end;
$$;
comment on function dbos.list_skipped_workflows is
'A page of what a bulk action skipped, and why. For the next, pass the last position.';

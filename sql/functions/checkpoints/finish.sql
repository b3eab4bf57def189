-- The ways out of a run. sql/README.md describes batches and their verdicts.

-- Safe to repeat: the repeat is `fenced`, and the first outcome stands.
-- Locks: each item's workflow, skipping the busy ones.
create or replace function dbos.finish_workflows(items jsonb)
returns table (item bigint, verdict text, detail json)
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
    v_verdicts text[];
    v_finished text[];
    v_failed text[];
    v_detail json;
begin
    with given as materialized (
        select outcome.*, (
            select true from dbos._lock_held(outcome.workflow_id, outcome.token)
        ) as is_locked
        from rows from (
            jsonb_to_recordset(items) as (
                workflow_id text, token text, output text, error text, failed_step_id integer,
                aftermath_step_id integer, handled_step_ids integer[], failed_position bigint,
                concurrent_step_ids integer[]
            )
        ) with ordinality as outcome
    ),
    -- An item may share a batch with its own repeat.
    accepted as (
        select distinct on (given.workflow_id) given.*
        from given
        where given.is_locked
        order by given.workflow_id, given.ordinality
    ),
    recorded as (
        insert into dbos.workflow_output (
            workflow_uuid, output, error, failed_step_id, aftermath_step_id, handled_step_ids,
            failed_position, concurrent_step_ids, retention_timestamp
        )
        select
            accepted.workflow_id, accepted.output, accepted.error, accepted.failed_step_id,
            accepted.aftermath_step_id, accepted.handled_step_ids, accepted.failed_position,
            accepted.concurrent_step_ids, v_now
        from accepted
        on conflict (workflow_uuid) do update
        set output = excluded.output,
            error = excluded.error,
            failed_step_id = excluded.failed_step_id,
            aftermath_step_id = excluded.aftermath_step_id,
            handled_step_ids = excluded.handled_step_ids,
            failed_position = excluded.failed_position,
            concurrent_step_ids = excluded.concurrent_step_ids,
            retention_timestamp = excluded.retention_timestamp
    )
    select
        array_agg(case
            when given.is_locked then 'done'
            else dbos._why_not_locked(given.workflow_id, given.token)
        end),
        array(select accepted.workflow_id from accepted),
        array(select accepted.workflow_id from accepted where accepted.error is not null)
    into v_verdicts, v_finished, v_failed
    from given;

    with finished as (
        update dbos.workflow_status as workflow
        set status =
                case when workflow.workflow_uuid = any(v_failed) then 'ERROR' else 'SUCCESS' end,
            serialization = coalesce(workflow.serialization, 'portable_json'),
            completed_at = v_now,
            updated_at = v_now,
            owner_xid = null,
            deduplication_id = null
        where workflow.workflow_uuid = any(v_finished)
        returning workflow.queue_name
    )
    select '{"freed_slots":true}' into v_detail
    from dbos.queues as queue
    where dbos._is_limited(queue) and queue.name in (select finished.queue_name from finished)
    limit 1;

    if found then
        perform dbos._wake_workers();
    end if;
    if cardinality(v_failed) > 0 then
        perform dbos._store_causes(v_failed);
    end if;
    perform dbos._announce_results(v_finished);

    return query
    select answer.position, answer.verdict, v_detail
    from unnest(v_verdicts) with ordinality as answer (verdict, position);
end;
$$;
comment on function dbos.finish_workflows is
'Records workflow outcomes. Each item has workflow_id, token, and output or error.';

-- How the reason starts when a workflow is parked because its replay met another call.
create or replace function dbos._divergence()
returns text
language sql immutable as $$
    select 'its code has changed: ';
$$;

-- Gives up one locked run.
create or replace function dbos._release(p_id text, p_cause text, p_reason text)
returns void
language plpgsql as $$
declare
    v_row dbos.workflow_status;
begin
    select workflow.* into v_row
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id;

    if p_cause = 'cancelled' then
        perform dbos._halt(array[p_id], 'CANCELLED', 'it was asked to cancel, and has cleaned up');
    elsif v_row.workflow_deadline_epoch_ms <= dbos._now_ms() then
        perform dbos._halt(array[p_id], 'CANCELLED', dbos._deadline_reason());
    elsif p_cause = 'parked' then
        perform dbos._park(p_id, p_reason);
    elsif p_cause = 'diverged' then
        perform dbos._park(p_id, concat(dbos._divergence(), p_reason));
    elsif p_cause = 'crashed' then
        -- A pause that grows, so that a passing fault does not use up every attempt at once.
        perform dbos._disown(
            array[p_id], true, dbos._now_ms() + 100 * least(v_row.recovery_attempts, 100)
        );
    else
        perform dbos._disown(array[p_id], false);
    end if;
end;
$$;

-- Safe to repeat: the repeat is `fenced`.
-- Locks: each item's workflow, skipping the busy ones.
create or replace function dbos.release_workflows(items jsonb)
returns table (item bigint, verdict text, detail json)
language plpgsql as $$
declare
    v_item record;
begin
    for v_item in
        select given.*
        from rows from (
            jsonb_to_recordset(items) as (
                workflow_id text, token text, cause text, reason text, frontier jsonb,
                rejected jsonb
            )
        ) with ordinality as given
    loop
        item := v_item.ordinality;
        detail := null;
        verdict := dbos._fence(v_item.workflow_id, v_item.token);
        if verdict = 'done' then
            perform dbos._store_frontier(v_item.workflow_id, v_item.frontier);
            if v_item.rejected is not null then
                perform dbos._reject_value(
                    v_item.workflow_id, (v_item.rejected ->> 'step_id')::integer, v_item.rejected
                );
            end if;
            perform dbos._release(
                v_item.workflow_id,
                dbos._checked_choice(
                    'cause', v_item.cause,
                    '{handed_over,crashed,expired,parked,diverged,cancelled}'
                ),
                v_item.reason
            );
        end if;
        return next;
    end loop;
end;
$$;
comment on function dbos.release_workflows is
'Gives up runs with no outcome. Each item has workflow_id, token, cause and, to park, a reason.';

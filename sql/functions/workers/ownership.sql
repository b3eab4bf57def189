-- Ownership is a token, `<worker id>:<claim id>`, in owner_xid.

create or replace function dbos._is_active(p_status text)
returns boolean
language sql immutable as $$
    select coalesce(p_status in ('PENDING', 'ENQUEUED', 'DELAYED'), false);
$$;

-- A parked workflow is not active, but has not ended either.
create or replace function dbos._has_ended(p_status text)
returns boolean
language sql immutable as $$
    select coalesce(p_status in ('SUCCESS', 'ERROR', 'CANCELLED'), false);
$$;

create or replace function dbos._owned_by(p_worker_id text)
returns setof dbos.workflow_status
language sql stable as $$
    select workflow.*
    from dbos.workflow_status as workflow
    where workflow.status = 'PENDING'
        and workflow.owner_xid collate "C" >= p_worker_id || ':'
        and workflow.owner_xid collate "C" < p_worker_id || ';'
    -- The order leaves the planner no other index.
    order by workflow.owner_xid collate "C";
$$;

-- Takes the owner from locked rows, which stay PENDING and so keep their slots. With no
-- p_wake_at they are free at once, in their old order.
create or replace function dbos._disown(
    p_ids text[], p_counts_as_attempt boolean, p_wake_at bigint default null
)
returns void
language plpgsql as $$
begin
    update dbos.workflow_status as workflow
    set owner_xid = null,
        executor_id = null,
        wake_at = coalesce(p_wake_at, least(workflow.created_at, dbos._now_ms())),
        recovery_attempts = coalesce(workflow.recovery_attempts, 0) + p_counts_as_attempt::integer,
        updated_at = dbos._now_ms()
    where workflow.workflow_uuid = any(p_ids);

    if found and p_wake_at is null then
        perform dbos._wake_workers();
    end if;
end;
$$;

-- Tells all whom it concerns that these rows are about to be halted or deleted: their owners,
-- those who await them, and workers that may want their slots.
create or replace function dbos._let_go(p_ids text[])
returns void
language plpgsql as $$
declare
    v_has_owner boolean;
    v_has_slot boolean;
begin
    select
        bool_or(workflow.status = 'PENDING' and workflow.owner_xid is not null),
        bool_or(workflow.status = 'PENDING' and workflow.queue_name is not null)
    into v_has_owner, v_has_slot
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = any(p_ids);

    if v_has_owner then
        perform dbos._alert_owners();
    end if;
    if v_has_slot then
        perform dbos._wake_workers();
    end if;
    perform dbos._announce_results(p_ids);
end;
$$;

-- Ends locked rows with no outcome, as CANCELLED or as MAX_RECOVERY_ATTEMPTS_EXCEEDED (parked).
create or replace function dbos._halt(p_ids text[], p_status text, p_reason text)
returns void
language plpgsql as $$
begin
    perform dbos._let_go(p_ids);
    perform dbos._keep_workflow_ends(p_ids);

    update dbos.workflow_status as workflow
    set status = p_status,
        end_reason = coalesce(
            dbos._grace_reason(case p_reason
                when dbos._deadline_reason() then workflow.cancel_state
            end),
            p_reason
        ),
        completed_at = dbos._now_ms(),
        updated_at = dbos._now_ms(),
        home_queue_name = coalesce(workflow.queue_name, workflow.home_queue_name),
        queue_name = null,
        owner_xid = null,
        deduplication_id = null,
        started_at_epoch_ms = null,
        wake_at = null
    where workflow.workflow_uuid = any(p_ids);
end;
$$;

create or replace function dbos._park(p_id text, p_reason text)
returns void
language sql as $$
    select dbos._halt(array[p_id], 'MAX_RECOVERY_ATTEMPTS_EXCEEDED', p_reason);
    select dbos._store_causes(array[p_id]);
$$;

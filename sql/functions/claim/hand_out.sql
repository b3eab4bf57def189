-- Handing the rows that a claim has found to their worker, within its slots and its byte budget.

-- Stamps locked rows with their new owner. Leaving a queue counts as an attempt; waking does not.
create or replace function dbos._own(p_ids text[], p_worker dbos.worker_leases, p_token text)
returns void
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
begin
    perform dbos._end_waits(p_ids);

    update dbos.workflow_status as workflow
    set status = 'PENDING',
        owner_xid = p_token,
        executor_id = p_worker.executor_id,
        application_name = p_worker.application_name,
        application_version = p_worker.application_version,
        recovery_attempts =
            coalesce(workflow.recovery_attempts, 0) + (workflow.status = 'ENQUEUED')::integer,
        started_at_epoch_ms =
            case when workflow.status = 'ENQUEUED' then v_now else workflow.started_at_epoch_ms end,
        workflow_deadline_epoch_ms = coalesce(
            workflow.workflow_deadline_epoch_ms, dbos._after(v_now, workflow.workflow_timeout_ms)
        ),
        began_at = coalesce(workflow.began_at, v_now),
        seed = coalesce(workflow.seed, gen_random_uuid()),
        wake_at = null,
        end_reason = null,
        updated_at = v_now
    where workflow.workflow_uuid = any(p_ids);
end;
$$;

-- Claims from a cursor of locked (id, key, attempts), until p_share are taken or one kind of slot
-- runs out, or an id is null. A cursor locks only the rows that are fetched. Gives the room left.
create or replace function dbos._take(
    p_candidates refcursor,
    p_worker dbos.worker_leases,
    p_token text,
    p_room integer[],
    p_share integer
)
returns integer[]
language plpgsql as $$
declare
    v_ids text[] := array[]::text[];
    v_id text;
    v_key text;
    v_attempts bigint;
    v_kind integer;
    v_parked integer := 0;
    v_size bigint;
    v_bytes bigint := case p_worker.log_format
        when 1 then current_setting('dbos.claimed_bytes')::bigint
        else 0
    end;
begin
    while cardinality(v_ids) < p_share and v_parked < 1000 and v_bytes < dbos._claim_budget()
    loop
        fetch p_candidates into v_id, v_key, v_attempts;
        exit when not found or v_id is null;

        if v_attempts > 1 and v_attempts - 1 > (p_worker.recovery_limits ->> v_key)::bigint then
            perform dbos._park(v_id, format(
                'it was started %s times without finishing, and max_recovery_attempts is %s',
                v_attempts - 1, p_worker.recovery_limits ->> v_key
            ));
            v_parked := v_parked + 1;
            continue;
        end if;

        if p_worker.log_format = 1 then
            v_size := dbos._bytes_in_format_1(v_id);
            continue when v_size is null;
            v_bytes := set_config('dbos.claimed_bytes', (v_bytes + v_size)::text, true)::bigint;
        end if;

        v_ids := v_ids || v_id;
        v_kind := dbos._kind_of_slot(p_worker, v_key);
        p_room[v_kind] := p_room[v_kind] - 1;
        exit when p_room[v_kind] = 0;
    end loop;
    close p_candidates;

    if cardinality(v_ids) > 0 then
        perform dbos._own(v_ids, p_worker, p_token);
    end if;
    return p_room;
end;
$$;

create or replace function dbos._held_by(p_token text)
returns setof dbos.workflow_status
language sql stable as $$
    select workflow.*
    from dbos.workflow_status as workflow
    where workflow.status = 'PENDING' and workflow.owner_xid collate "C" >= p_token
        and workflow.owner_xid collate "C" <= p_token
    -- The order leaves the planner no other index.
    order by workflow.owner_xid collate "C";
$$;

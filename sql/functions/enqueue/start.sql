-- With a claim_id, the worker owns a workflow that it starts on no queue. Without, any worker may
-- take it.
-- Locks: the worker's key. Raises: DB003.
create or replace function dbos._with_owner(p_row dbos.workflow_status, p_request jsonb)
returns dbos.workflow_status
language plpgsql as $$
declare
    v_worker dbos.worker_leases;
begin
    if p_row.status = 'PENDING' and p_request ->> 'claim_id' is not null then
        v_worker := dbos._live_worker(p_request ->> 'worker_id');
        p_row.owner_xid := v_worker.worker_id || ':' || (p_request ->> 'claim_id');
        p_row.executor_id := v_worker.executor_id;
        p_row.application_name := coalesce(p_row.application_name, v_worker.application_name);
        p_row.application_version :=
            coalesce(p_row.application_version, v_worker.application_version);
        p_row.wake_at := null;
        p_row.began_at := p_row.created_at;
    end if;
    return p_row;
end;
$$;

-- The answer to a start: the ids, and a token if the request's worker is to run the first.
create or replace function dbos._started(p_ids text[], p_request jsonb)
returns json
language plpgsql as $$
declare
    v_token constant text := (p_request ->> 'worker_id') || ':' || (p_request ->> 'claim_id');
    v_owned record;
begin
    select
        workflow.owner_xid, workflow.workflow_deadline_epoch_ms, workflow.began_at, workflow.seed,
        workflow.context
    into v_owned
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_ids[1]
        and dbos._is_held(workflow.status, workflow.owner_xid, v_token);

    return json_build_object(
        'ids', p_ids,
        'token', v_owned.owner_xid,
        'deadline_in_ms', v_owned.workflow_deadline_epoch_ms - dbos._now_ms(),
        'began_at', v_owned.began_at,
        'seed', v_owned.seed,
        'context', v_owned.context::text
    );
end;
$$;

-- Safe to repeat.
-- Locks: the worker's key. Raises: 22023, DB001, DB003.
create or replace function dbos.start_workflows(items jsonb)
returns table (item bigint, verdict text, detail json)
language plpgsql as $$
begin
    return query
    select given.position, 'done', dbos._started(
        dbos._create_workflows(
            dbos._with_owner(dbos._draft_workflow(given.request), given.request), given.request,
            dbos._text_array(given.request -> 'ids'), dbos._text_array(given.request -> 'inputs')
        ),
        given.request
    )
    from jsonb_array_elements(items) with ordinality as given (request, position);
end;
$$;
comment on function dbos.start_workflows is
'Starts workflows directly. The detail has their ids, and a token if the worker is to run one.';

-- Histories and inputs that are too large to come with a claim.

-- Each entry also costs this much, so that many small ones are bounded too.
create or replace function dbos._bytes_an_entry()
returns integer
language sql immutable as $$
    select 200;
$$;

-- Postgres knows a value's length without reading it.
create or replace function dbos._bytes_of_step(p_step dbos.operation_outputs)
returns bigint
language sql immutable as $$
    select dbos._bytes_an_entry() + coalesce(octet_length(p_step.output), 0)::bigint
        + coalesce(octet_length(p_step.error), 0)
        + coalesce(octet_length(p_step.function_name), 0) + coalesce(octet_length(p_step.task), 0);
$$;

-- The size of a workflow's input and history. Past p_most, it stops counting.
create or replace function dbos._history_bytes(p_id text, p_most bigint)
returns bigint
language plpgsql stable as $$
begin
    return (
        select coalesce(sum(counted.bytes), 0)
        from (
            select octet_length(kept.input)::bigint
            from dbos.workflow_status as workflow
            cross join lateral dbos._input_of(p_id, workflow.inputs) as kept (input)
            where workflow.workflow_uuid = p_id
            union all
            select dbos._bytes_of_step(step) from dbos.operation_outputs as step
            where step.workflow_uuid = p_id
            union all
            select dbos._bytes_an_entry() from dbos.log_marks as mark
            where mark.workflow_uuid = p_id
            union all
            select dbos._bytes_an_entry() from dbos.issued_keys as issued
            where issued.workflow_uuid = p_id
            limit p_most / dbos._bytes_an_entry() + 2
        ) as counted (bytes)
    );
end;
$$;

create or replace function dbos._claim_budget()
returns bigint
language sql immutable as $$
    select 32000000::bigint;
$$;

-- What each of so many workflows may add to one reply. Null is no bound, for a reader of format 1.
create or replace function dbos._share_of_budget(p_reader_format integer, p_count bigint)
returns bigint
language sql immutable as $$
    select case when p_reader_format > 1 then dbos._claim_budget() / greatest(p_count, 8) end;
$$;

-- The size of a locked workflow for a worker of format 1, which reads no pages. Null if it may not
-- fit one value of 1 GB as JSON, in which case only later workers get it from now on.
create or replace function dbos._bytes_in_format_1(p_id text)
returns bigint
language plpgsql as $$
declare
    v_most constant bigint := 500000000;
    v_bytes constant bigint := dbos._history_bytes(p_id, v_most);
begin
    if v_bytes <= v_most then
        return v_bytes;
    end if;
    perform dbos._require_format(p_id);
    return null;
end;
$$;

-- Whether the workflow is there, and the token's if one is given. Only an owner knows that its
-- pages are of one history.
create or replace function dbos._has_pages_for(p_id text, p_token text)
returns boolean
language sql stable as $$
    select exists (
        select from dbos.workflow_status as workflow
        where workflow.workflow_uuid = p_id
            and (p_token is null or dbos._is_held(workflow.status, workflow.owner_xid, p_token))
    );
$$;

-- The step with which the page after this one begins, if there is one.
-- Raises: 22023 past the limit.
create or replace function dbos._next_page(p_id text, p_first_step integer)
returns integer
language plpgsql stable as $$
declare
    v_most constant bigint := 2147483648;
    v_page constant bigint := 4000000;
begin
    if dbos._required('from_step_id', p_first_step) <= 0
        and dbos._history_bytes(p_id, v_most) > v_most
    then
        perform dbos._refuse(
            'its input and history are over 2 GiB, which is the limit for a replay',
            'Keep large values outside the database, and return their names from steps.'
        );
    end if;

    return (
        select sized.function_id
        from (
            select
                step.function_id,
                sum(dbos._bytes_of_step(step)) over (
                    order by step.function_id rows between unbounded preceding and 1 preceding
                ) as bytes_before
            from dbos.operation_outputs as step
            where step.workflow_uuid = p_id and step.function_id >= p_first_step
        ) as sized
        where sized.bytes_before >= v_page
        order by sized.function_id
        limit 1
    );
end;
$$;

-- Raises: 22023 past the limit.
create or replace function dbos.read_history(
    workflow_id text, token text default null, from_step_id integer default 0
)
returns table (input text, history json, next_step_id integer)
language plpgsql stable as $$
#variable_conflict use_variable
begin
    if not dbos._has_pages_for(workflow_id, token) then
        return;
    end if;

    next_step_id := dbos._next_page(workflow_id, from_step_id);
    if next_step_id is not null then
        history := json_build_object('steps', dbos._steps_between(
            workflow_id, from_step_id, next_step_id - 1, dbos._now_ms()
        ));
    else
        history := dbos._read_history(2, workflow_id, dbos._now_ms(), from_step_id);
        select kept.input into input
        from dbos.workflow_status as workflow
        cross join lateral dbos._input_of(workflow_id, workflow.inputs) as kept (input)
        where workflow.workflow_uuid = workflow_id;
    end if;
    return next;
end;
$$;
comment on function dbos.read_history is
'One page of a history that a claim left out. Gives no row if the token does not own it.';

-- As rows, since putting payloads into JSON and taking them out is most of read_history's time.
-- Raises: 22023 past the limit.
create or replace function dbos.read_steps(
    workflow_id text, token text default null, from_step_id integer default 0
)
returns table (
    step_id integer, name text, kind text, output text, error text, serialization text,
    child_id text, attempts integer, is_ahead boolean, failures integer, log_position bigint,
    clock_ms bigint, task text, call_number integer, completed_at bigint, started_at bigint
)
language plpgsql stable as $$
#variable_conflict use_variable
declare
    v_now constant bigint := dbos._now_ms();
    v_last integer;
begin
    if dbos._has_pages_for(workflow_id, token) then
        v_last := coalesce(dbos._next_page(workflow_id, from_step_id) - 1, 2147483647);
        return query
        select entry.* from dbos._history_entries(workflow_id, v_now) as entry
        where entry.step_id between from_step_id and v_last;
    end if;
end;
$$;
comment on function dbos.read_steps is
'The steps of one page of read_history, as rows. Gives none past the last step.';

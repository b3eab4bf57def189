-- A failure's cause is a key for its workflow's name, its step and its masked error. Working one
-- out is too slow for a page of many thousands, so dbos.failure_causes keeps them. A release that
-- changes how they are worked out must empty that table.

-- Puts <*> for what differs between two failures of one kind.
create or replace function dbos._masked(p_message text)
returns text
language sql immutable as $$
    select regexp_replace(
        regexp_replace(p_message, '(?<=workflow )''[^'']*''', '<*>', 'g'),
        -- An email address.
        '[[:alnum:]_.+-]+@[[:alnum:].-]*[[:alnum:]]'
        -- Words with a digit: numbers, UUIDs, times, addresses and most ids.
        || '|(?:[[:alnum:]_-]*[0-9][[:alnum:]_-]*[.,:+/])*[[:alnum:]_-]*[0-9][[:alnum:]_-]*'
        -- Random ids that happen to have none: hexadecimal, or as in ch_NffrFeUfNVqHib.
        || '|[[:<:]](?:[a-f]{8,}|[a-z]+_[a-z]*[A-Z][A-Za-z]{9,})[[:>:]]',
        '<*>', 'g'
    );
$$;

create or replace function dbos._cause_key(
    p_name text, p_status text, p_step text, p_class text, p_message text
)
returns text
language plpgsql stable as $$
begin
    return left(encode(sha256(convert_to(
        array[p_name, p_status, p_step, dbos._say_failure(p_class, dbos._masked(p_message))]::text,
        getdatabaseencoding()
    )), 'hex'), 16);
end;
$$;

create or replace function dbos._cause_of(p_id text)
returns text
language plpgsql stable cost 1000 as $$
declare
    v_line constant record := dbos._failure_line(p_id);
begin
    return dbos._cause_key(v_line.name, v_line.status, v_line.step, v_line.class, v_line.message);
end;
$$;

-- The caller has locked these workflows.
create or replace function dbos._store_causes(p_ids text[])
returns void
language plpgsql as $$
begin
    insert into dbos.failure_causes (workflow_uuid, updated_at, cause)
    select workflow.workflow_uuid, workflow.updated_at, dbos._cause_of(workflow.workflow_uuid)
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = any(p_ids)
    on conflict (workflow_uuid) do update
    set updated_at = excluded.updated_at, cause = excluded.cause;
end;
$$;

-- Looks through a batch of failures for those with no stored cause, which official SDKs wrote or
-- which are older than the table. It rests between passes. True if it should go on at once.
-- Locks: the sweep's row and the batch's workflows, skipping the busy ones.
create or replace function dbos._sweep_causes(p_now bigint)
returns boolean
language plpgsql as $$
declare
    v_batch constant integer := 500;
    v_rest_ms constant integer := 300000;
    v_sweep dbos.failure_cause_sweep;
    v_seen record;
    v_ids text[];
begin
    select sweep.* into v_sweep from dbos.failure_cause_sweep as sweep
    where sweep.only_row and sweep.due_at <= p_now
    for update skip locked;
    if not found then
        return false;
    end if;

    select
        array_agg(batch.workflow_uuid) as ids, min(batch.created_at) as created_at,
        count(*) = v_batch as is_full
    into v_seen
    from dbos._failures_before(
        v_sweep.status, v_sweep.before_created_at, v_sweep.before_id, v_batch
    ) as batch;

    v_ids := array(
        select workflow.workflow_uuid from dbos.workflow_status as workflow
        where workflow.workflow_uuid = any(v_seen.ids) and not exists (
            select from dbos.failure_causes as stored
            where stored.workflow_uuid = workflow.workflow_uuid
                and stored.updated_at = workflow.updated_at
            -- A probe for each, where a join might read the whole table.
            offset 0
        )
        for share skip locked
    );
    perform dbos._store_causes(v_ids);

    update dbos.failure_cause_sweep as sweep
    set before_created_at = case when v_seen.is_full then v_seen.created_at end,
        before_id = case when v_seen.is_full then v_seen.ids[v_batch] end,
        status = case
            when v_seen.is_full then sweep.status
            when sweep.status = 'ERROR' then 'MAX_RECOVERY_ATTEMPTS_EXCEEDED'
            else 'ERROR'
        end,
        due_at = case
            when v_seen.is_full or sweep.status = 'ERROR' then sweep.due_at
            else p_now + v_rest_ms
        end
    where sweep.only_row;
    return cardinality(v_ids) > 0;
end;
$$;

create or replace function dbos._failures_before(
    p_status text, p_created_at bigint, p_id text, p_most integer
)
returns table (workflow_uuid text, created_at bigint)
language sql stable set enable_incremental_sort = on as $$
    select workflow.workflow_uuid, workflow.created_at
    from dbos.workflow_status as workflow
    -- The list lets a generic plan use the partial index.
    where workflow.status in ('ERROR', 'MAX_RECOVERY_ATTEMPTS_EXCEEDED')
        and workflow.status = p_status
        and workflow.created_at <= coalesce(p_created_at, dbos._never())
        and (p_id is null or workflow.created_at < p_created_at or workflow.workflow_uuid < p_id)
    order by workflow.created_at desc, workflow.workflow_uuid desc
    limit p_most;
$$;

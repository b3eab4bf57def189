-- An unfinished workflow holds its deduplication id on its queue. A unique index enforces that, so
-- a duplicate shows as an insert that did nothing. Whatever ends a workflow clears its id.

create or replace function dbos._joins_holder(p_request jsonb)
returns boolean
language sql as $$
    select p_request ->> 'duplication_policy' is not null and dbos._checked_choice(
        'duplication_policy', p_request ->> 'duplication_policy', array['reject', 'return_existing']
    ) = 'return_existing';
$$;

-- The workflow that takes the place of p_row, which could not be inserted. Null if the holder has
-- let go since, so that the insert is worth another try.
-- Raises: 23505, unless the request joins the holder or debounces it.
create or replace function dbos._deduplicate(
    p_row dbos.workflow_status, p_input text, p_joins_holder boolean
)
returns text
language plpgsql as $$
declare
    v_holder_id text;
    v_can_bounce boolean;
begin
    select workflow.workflow_uuid, dbos._can_bounce(workflow, p_row)
    into v_holder_id, v_can_bounce
    from dbos.workflow_status as workflow
    where workflow.queue_name = p_row.queue_name
        and workflow.deduplication_id = p_row.deduplication_id;

    if v_can_bounce then
        return dbos._bounce(p_row, p_input);
    elsif not found then
        return null;
    elsif p_joins_holder then
        raise notice 'workflow % holds deduplication_id %, so nothing new was started',
            quote_literal(v_holder_id), quote_literal(p_row.deduplication_id)
            using errcode = '01DB1';
        return v_holder_id;
    end if;
    raise exception 'deduplication_id % on queue % is held by workflow %',
        quote_literal(p_row.deduplication_id), quote_literal(p_row.queue_name),
        quote_literal(v_holder_id)
        using errcode = '23505', detail = v_holder_id;
end;
$$;

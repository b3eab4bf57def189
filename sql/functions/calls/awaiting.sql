-- For callers who wait. Each commits between looks, so that no snapshot outlives one pause.

-- Sleeps before the next look, each time a little longer.
create or replace procedure dbos._pause(inout p_seconds double precision)
language plpgsql as $$
begin
    p_seconds := least(coalesce(p_seconds * 1.5, 0.002), 0.05);
    commit and chain;
    perform pg_sleep(p_seconds);
    commit and chain;
end;
$$;

-- Null is no limit. Raises: 22023.
create or replace function dbos._is_time_up(p_started timestamptz, p_timeout interval)
returns boolean
language plpgsql as $$
begin
    if p_timeout < interval '0' then
        perform dbos._refuse('timeout must not be negative');
    end if;
    return coalesce(clock_timestamp() - p_started >= p_timeout, false);
end;
$$;

-- Raises: 22023, 42501, DB002.
create or replace procedure dbos.wait_workflow(
    workflow_id text,
    timeout interval default null,
    inout status text default null,
    inout output json default null,
    inout error json default null
)
language plpgsql as $$
#variable_conflict use_variable
declare
    v_started constant timestamptz := clock_timestamp();
    v_pause double precision;
begin
    loop
        select result.status, result.output, result.error into status, output, error
        from dbos.workflow_result(workflow_id) as result;
        exit when dbos._is_time_up(v_started, timeout) or not dbos._is_active(status);
        call dbos._pause(v_pause);
    end loop;
end;
$$;
comment on procedure dbos.wait_workflow is
'Gives workflow_result when the workflow ends or time is up. Not for use in a transaction.';

-- Raises: 22023, 42501, DB002.
create or replace procedure dbos.wait_event(
    workflow_id text,
    key text,
    timeout interval default null,
    inout is_set boolean default null,
    inout value json default null,
    inout status text default null
)
language plpgsql as $$
#variable_conflict use_variable
declare
    v_started constant timestamptz := clock_timestamp();
    v_pause double precision;
begin
    loop
        -- One snapshot, or an event that is set just before the end could be missed.
        select result.status, dbos.get_event(workflow_id, key) into status, value
        from dbos.workflow_result(workflow_id) as result;
        is_set := value is not null;
        exit when dbos._is_time_up(v_started, timeout) or is_set or not dbos._is_active(status);
        call dbos._pause(v_pause);
    end loop;
end;
$$;
comment on procedure dbos.wait_event is
'Waits until an event is set, its workflow stops or time is up. Not for use in a transaction.';

-- Raises: 22023, 42501, DB002.
create or replace procedure dbos.wait_stream(
    workflow_id text,
    key text,
    start integer default 0,
    timeout interval default null,
    max_values integer default 1000,
    inout entries json default null,
    inout next_start integer default null,
    inout is_closed boolean default null,
    inout status text default null
)
language plpgsql as $$
#variable_conflict use_variable
declare
    v_started constant timestamptz := clock_timestamp();
    v_most constant integer := dbos._checked_count('max_values', max_values);
    v_pause double precision;
begin
    loop
        -- One snapshot, so that the end is never told before the last value.
        select
            result.status, coalesce(page.entries, '[]'), page.next_start,
            dbos._has_ended(result.status) and not exists (
                select from dbos.stream_values(workflow_id, key, page.next_start, 1) as later
                where later.value is not null
            ) or exists (
                select from dbos.check_conditions(jsonb_build_array(jsonb_build_object(
                    'kind', 'stream', 'id', workflow_id, 'key', key, 'offset', page.next_start
                )))
                cross join dbos.stream_values(workflow_id, key, page.next_start, 1) as later
                where later.value is null
            )
        into status, entries, next_start, is_closed
        from dbos.workflow_result(workflow_id) as result
        cross join (
            select
                json_agg(json_build_object(
                    'offset', entry."offset", 'attempt', entry.attempt,
                    'value', dbos._to_json(entry.value)
                ) order by entry."offset"),
                coalesce(max(entry."offset") + 1, start)
            from dbos.stream_values(workflow_id, key, start, v_most) as entry
            where entry.value is not null
        ) as page (entries, next_start);

        exit when dbos._is_time_up(v_started, timeout)
            or next_start > start or is_closed or not dbos._is_active(status);
        call dbos._pause(v_pause);
    end loop;
end;
$$;
comment on procedure dbos.wait_stream is
'Waits for a stream''s values from `start`, and says if it has closed. Not in a transaction.';

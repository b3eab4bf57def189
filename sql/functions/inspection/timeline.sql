-- One run as its page shows it. Each result is bounded, however many steps it has and however large
-- their payloads are.

-- Stored text, not jsonb, so that keys keep their order and a large value is never read whole.
create or replace function dbos.list_payload_previews(
    workflow_id text, max_chars integer default 1000
)
returns table (part text, preview text, bytes integer)
language sql stable as $$
    select stored.part, substr(stored.payload, 1, max_chars), octet_length(stored.payload)
    from dbos.workflow_status as workflow
    left join dbos.workflow_input as given on workflow.workflow_uuid = given.workflow_uuid
    left join dbos.workflow_output as ended on workflow.workflow_uuid = ended.workflow_uuid
    cross join lateral (
        values
        ('input', coalesce(given.inputs, workflow.inputs)),
        ('output', coalesce(ended.output, workflow.output)),
        ('error', coalesce(ended.error, workflow.error)),
        ('attributes', workflow.attributes::text)
    ) as stored (part, payload)
    where workflow.workflow_uuid = workflow_id and stored.payload is not null;
$$;
comment on function dbos.list_payload_previews is
'The start and the size of a workflow''s input, output, error and attributes.';

-- Raises: 22023.
create or replace function dbos.list_timeline(
    workflow_id text,
    start_step integer default 0,
    max_rows integer default 100,
    max_chars integer default 1000
)
returns table (
    step_id integer, name text, kind text, attempts integer, started_at timestamptz,
    completed_at timestamptz, output text, output_bytes integer, error text, error_bytes integer,
    child_id text, child_status text, child_completed_at timestamptz, last_step_id integer
)
language plpgsql stable as $$
declare
    v_limit constant integer := dbos._checked_count('max_rows', max_rows);
    v_chars constant integer := dbos._checked_count('max_chars', max_chars);
begin
    return query
    select
        step.function_id, step.function_name, step.kind, coalesce(step.attempts, 1),
        dbos._to_timestamp(step.started_at_epoch_ms),
        nullif(dbos._to_timestamp(step.completed_at_epoch_ms), 'infinity'),
        substr(step.output, 1, v_chars), octet_length(step.output),
        substr(step.error, 1, v_chars), octet_length(step.error),
        step.child_workflow_id, child.status, dbos._to_timestamp(child.completed_at),
        (
            select max(other.function_id) from dbos.operation_outputs as other
            where other.workflow_uuid = workflow_id
        )
    from dbos.operation_outputs as step
    left join dbos.workflow_status as child on step.child_workflow_id = child.workflow_uuid
    where step.workflow_uuid = workflow_id and step.function_id >= start_step
    order by step.function_id
    limit v_limit;
end;
$$;
comment on function dbos.list_timeline is
'A page of a workflow''s steps, with the start of each payload and the state of each child.';

-- The calls of explain_steps and the steps that are running. A running step that has failed before
-- is one row. Raises: 22023, DB002.
create or replace function dbos._timeline_calls(p_id text, p_from integer, p_limit integer)
returns table (
    step_id integer, name text, task text, state text, attempts integer, started_at timestamptz,
    completed_at timestamptz, due_at timestamptz, detail text, executor_id text
)
language sql stable as $$
    select distinct on (call.step_id) call.*
    from (
        select explained.*, null from dbos.explain_steps(p_id, p_from, p_limit) as explained
        union all
        select
            running.step_id, running.name, running.task, 'running', running.attempt,
            running.started_at, null, null, null, running.executor_id
        from dbos.running_steps as running
        where running.workflow_id = p_id and running.step_id >= p_from
    ) as call (
        step_id, name, task, state, attempts, started_at, completed_at, due_at, detail, executor_id
    )
    order by call.step_id, call.state <> 'running', call.attempts desc
    limit p_limit;
$$;

-- Until a step is recorded, its error is that of its last failed attempt. Raises: 22023, DB002.
create or replace function dbos.explain_timeline(
    workflow_id text,
    start_step integer default 0,
    max_rows integer default 100,
    max_chars integer default 1000
)
returns table (
    step_id integer, name text, task text, state text, attempts integer, started_at timestamptz,
    completed_at timestamptz, due_at timestamptz, detail text, executor_id text, kind text,
    is_recorded boolean, output text, output_bytes integer, error text, error_bytes integer,
    headline text, traceback text, progress text, progress_bytes integer, progress_at timestamptz,
    child_id text, child_status text, child_completed_at timestamptz
)
language plpgsql stable as $$
declare
    v_limit constant integer := dbos._checked_count('max_rows', coalesce(max_rows, 100));
    v_chars constant integer := dbos._checked_count('max_chars', coalesce(max_chars, 1000));
begin
    return query
    select
        page.step_id, page.name, page.task, page.state, page.attempts, page.started_at,
        page.completed_at, page.due_at, page.detail, page.executor_id, page.kind, page.is_recorded,
        substr(page.output, 1, v_chars), octet_length(page.output),
        substr(page.error, 1, v_chars), octet_length(page.error), parts.headline, parts.traceback,
        substr(stored.progress, 1, v_chars), octet_length(stored.progress),
        dbos._to_timestamp(stored.stored_at),
        page.child_id, child.status, dbos._to_timestamp(child.completed_at)
    from (
        select
            call.*, step.kind, step.function_id is not null as is_recorded, step.output,
            coalesce(step.error, failed.last_error) as error,
            coalesce(step.child_workflow_id, awaited.subject_id) as child_id,
            sum(octet_length(coalesce(step.error, failed.last_error))) over (
                order by call.step_id rows between unbounded preceding and 1 preceding
            ) as bytes_before
        from dbos._timeline_calls(workflow_id, start_step, v_limit) as call
        left join lateral (
            select kept.* from dbos.operation_outputs as kept
            where kept.workflow_uuid = workflow_id and kept.function_id = call.step_id
            limit 1
        ) as step on true
        left join lateral (
            select kept.last_error from dbos.step_failures as kept
            where kept.workflow_uuid = workflow_id and kept.function_id = call.step_id
                and step.function_id is null
            limit 1
        ) as failed on true
        -- One wait for many workflows has no one child.
        left join lateral (
            select min(first.subject_id) as subject_id
            from (
                select wait.subject_id from dbos.waits as wait
                where wait.workflow_uuid = workflow_id and wait.step_id = call.step_id
                    and wait.kind = 'outcome' and call.name = 'DBOS.getResult'
                    and step.function_id is null
                limit 2
            ) as first
            having count(*) = 1
        ) as awaited on true
    ) as page
    cross join lateral dbos._error_parts(page.error, v_chars, page.bytes_before) as parts
    left join lateral (
        select kept.progress, kept.stored_at from dbos.step_progress as kept
        where kept.workflow_uuid = workflow_id and kept.function_id = page.step_id
            and not page.is_recorded
        limit 1
    ) as stored on true
    left join dbos.workflow_status as child on page.child_id = child.workflow_uuid
    order by page.step_id;
end;
$$;
comment on function dbos.explain_timeline is
'A page of explain_steps and running_steps, with progress, children and the start of each payload.';

-- Raises: 22023, DB002.
create or replace function dbos.summarize_timeline(workflow_id text, start_step integer default 0)
returns table (
    last_step_id integer, failed_step_id integer, failed_step_name text, failures bigint,
    next_failure_id integer, first_waiting_id integer
)
language plpgsql stable as $$
declare
    v_from constant integer := dbos._checked_step(start_step);
    v_status text;
    v_last_waiting_id integer;
begin
    select workflow.status into v_status
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = workflow_id;
    if not found then
        perform dbos._not_found(workflow_id);
    end if;

    select step.function_id, step.function_name into failed_step_id, failed_step_name
    from dbos._failure_of(workflow_id) as failure
    inner join dbos.operation_outputs as step
        on step.workflow_uuid = workflow_id and failure.step_id = step.function_id
    where v_status = 'ERROR' and failure.step_id < failure.aftermath;

    select count(*), min(step.function_id) filter (where step.function_id >= v_from)
    into failures, next_failure_id
    from dbos.operation_outputs as step
    where step.workflow_uuid = workflow_id and step.error is not null;

    select min(open.step_id) filter (where dbos._is_active(v_status)), max(open.step_id)
    into first_waiting_id, v_last_waiting_id
    from (
        select wait.step_id from dbos.waits as wait
        where wait.workflow_uuid = workflow_id
            and wait.kind in ('sleep', 'message', 'event', 'stream', 'reply', 'outcome')
        union all
        select failed.function_id from dbos.step_failures as failed
        where failed.workflow_uuid = workflow_id
            and not dbos._is_recorded(workflow_id, failed.function_id)
    ) as open (step_id);

    last_step_id := greatest(
        v_last_waiting_id,
        (
            select step.function_id from dbos.operation_outputs as step
            where step.workflow_uuid = workflow_id and not dbos._is_time_limit(step)
            order by step.function_id desc
            limit 1
        ),
        (
            select max(running.step_id) from dbos.running_steps as running
            where running.workflow_id = summarize_timeline.workflow_id
        )
    );
    return next;
end;
$$;
comment on function dbos.summarize_timeline is
'Where to look in a long run: its last call, the step that ended it, failures and the first wait.';

-- Raises: 22023.
create or replace function dbos.list_forgotten_previews(
    workflow_id text, max_rows integer default 100, max_chars integer default 1000
)
returns table (
    round integer, entry integer, cause text, forgotten_at timestamptz, reason text,
    step_id integer, name text, kind text, child_id text, detail text, output text,
    output_bytes integer, error text, error_bytes integer, headline text, traceback text
)
language plpgsql stable as $$
declare
    v_limit constant integer := dbos._checked_count('max_rows', coalesce(max_rows, 100));
    v_chars constant integer := dbos._checked_count('max_chars', coalesce(max_chars, 1000));
begin
    return query
    select
        page.round, page.entry, page.cause, shown.forgotten_at, page.reason, page.step_id,
        page.name, page.kind, page.child_id, shown.detail,
        substr(page.output, 1, v_chars), octet_length(page.output),
        substr(page.error, 1, v_chars), octet_length(page.error), parts.headline, parts.traceback
    from (
        select
            latest.*,
            sum(octet_length(latest.error)) over (
                order by latest.round desc, latest.entry
                rows between unbounded preceding and 1 preceding
            ) as bytes_before
        from (
            select kept.* from dbos.forgotten_records as kept
            where kept.workflow_uuid = list_forgotten_previews.workflow_id
            order by kept.round desc, kept.entry
            limit v_limit
        ) as latest
    ) as page
    cross join lateral (
        select listed.forgotten_at, listed.detail from dbos.forgotten_steps as listed
        where listed.workflow_id = page.workflow_uuid and listed.round = page.round
            and listed.entry = page.entry
        limit 1
    ) as shown
    cross join lateral dbos._error_parts(page.error, v_chars, page.bytes_before) as parts
    order by page.round desc, page.entry;
end;
$$;
comment on function dbos.list_forgotten_previews is
'What the latest retries and rewinds forgot, with the start of each payload.';

-- What a replay reads. The SQL functions here return sets so that the planner inlines them.

-- The recorded steps of a workflow, the failures of those that will be tried again, and the calls
-- that it cancelled.
create or replace function dbos._history_entries(p_id text, p_now bigint)
returns table (
    step_id integer, name text, kind text, output text, error text, serialization text,
    child_id text, attempts integer, is_ahead boolean, failures integer, log_position bigint,
    clock_ms bigint, task text, call_number integer, completed_at bigint, started_at bigint
)
language sql stable as $$
    select
        step.function_id, step.function_name, step.kind, step.output, step.error,
        step.serialization, step.child_workflow_id, step.attempts,
        step.function_name = 'DBOS.sleep' and step.completed_at_epoch_ms > p_now, null::integer,
        step.log_position, step.clock_ms, step.task, step.call_number,
        step.completed_at_epoch_ms, step.started_at_epoch_ms
    from dbos.operation_outputs as step
    where step.workflow_uuid = p_id
    union all
    select
        failed.function_id, failed.function_name, 'step', null, null, null, null, null,
        false, failed.failures, null, null, failed.task, failed.call_number, null, null
    from dbos.step_failures as failed
    where failed.workflow_uuid = p_id
    union all
    select
        cancelled.function_id, null, 'cancelled', null, null, null, null, null,
        false, null, null, null, null, null, null, null
    from dbos.cancelled_calls as cancelled
    where cancelled.workflow_uuid = p_id;
$$;

-- Log format 1: an array of objects, or null.
create or replace function dbos._history(p_id text, p_now bigint)
returns setof json
language sql stable as $$
    select json_agg(shown)
    from (
        select
            entry.step_id, entry.name, entry.kind, entry.output, entry.error, entry.serialization,
            entry.child_id, entry.attempts, entry.failures, entry.is_ahead
        from dbos._history_entries(p_id, p_now) as entry
    ) as shown;
$$;

-- True if an official client, whose fork drops our columns, copied the workflow's records from one
-- that needed them. A fork of such a fork has lost them too.
create or replace function dbos._has_lost_order(p_id text)
returns boolean
language plpgsql stable as $$
begin
    return exists (
        with recursive lineage (id, source_id, log_format) as (
            select workflow.workflow_uuid, workflow.forked_from, 1
            from dbos.workflow_status as workflow
            where workflow.workflow_uuid = p_id
            union
            select source.workflow_uuid, source.forked_from, source.log_format
            from lineage
            inner join dbos.workflow_status as source on lineage.source_id = source.workflow_uuid
            where (
                select true from dbos.operation_outputs as step
                where step.workflow_uuid = lineage.id and step.kind is null
                limit 1
            )
        )
        select from lineage where lineage.log_format > 1
    );
end;
$$;

create or replace function dbos._steps_between(
    p_id text, p_first integer, p_last integer, p_now bigint
)
returns json
language plpgsql stable as $$
begin
    return (
        select json_agg(json_build_array(
            entry.step_id, entry.name, entry.kind, entry.output, entry.error, entry.serialization,
            entry.child_id, entry.attempts, entry.is_ahead, entry.failures, entry.log_position,
            entry.clock_ms, entry.task, entry.call_number, entry.completed_at, entry.started_at
        ))
        from dbos._history_entries(p_id, p_now) as entry
        where entry.step_id between p_first and p_last
    );
end;
$$;

-- An official client may have left it in the older column.
create or replace function dbos._input_of(p_id text, p_legacy_input text)
returns setof text
language sql stable as $$
    select coalesce(
        (select stored.inputs from dbos.workflow_input as stored where stored.workflow_uuid = p_id),
        p_legacy_input
    );
$$;

-- sql/README.md describes the keys of log format 2.
create or replace function dbos._read_history(
    p_reader_format integer, p_id text, p_now bigint, p_first_step integer default 0
)
returns json
language plpgsql stable as $$
begin
    if p_reader_format = 1 then
        return (select * from dbos._history(p_id, p_now));
    end if;

    return (
        select json_build_object(
            'began_at', coalesce(workflow.began_at, p_now),
            'seed', coalesce(workflow.seed, md5(p_id)::uuid),
            'now', p_now,
            'format', coalesce(workflow.log_format, 1),
            'generation', workflow.generation,
            'cancel', workflow.cancel_state,
            'context', workflow.context::text,
            'steps', dbos._steps_between(p_id, p_first_step, 2147483647, p_now),
            'marks', (
                select json_agg(json_build_object(
                    'position', mark.log_position, 'kind', mark.kind, 'clock_ms', mark.clock_ms,
                    'until_ms', mark.until_ms, 'after_position', mark.after_position,
                    'next_step_id', mark.next_step_id, 'completed_at', mark.recorded_at,
                    'seed', mark.seed
                ) order by mark.log_position)
                from dbos.log_marks as mark
                where mark.workflow_uuid = p_id
            ),
            'frontier', (
                select json_build_object(
                    'position', frontier.log_position, 'after_position', frontier.after_position,
                    'clock_ms', frontier.clock_ms, 'calls', frontier.calls,
                    'timers', frontier.timers, 'completed_at', frontier.recorded_at
                )
                from dbos.log_frontiers as frontier
                where frontier.workflow_uuid = p_id
            ),
            'waits', dbos._last_waits(p_id),
            'keys', dbos._contested_keys(p_id),
            'begun', dbos._begun_steps(p_id),
            'forked_at', case when workflow.forked_from is not null then workflow.created_at end,
            'has_lost_order', workflow.forked_from is not null and dbos._has_lost_order(p_id)
        )
        from dbos.workflow_status as workflow
        where workflow.workflow_uuid = p_id
    );
end;
$$;

-- A workflow's input, and whether it has anything else to replay. It takes columns, since a
-- subquery that names a field of a row has the whole row built and taken apart.
create or replace function dbos._kept_for(
    p_id text, p_legacy_input text, p_log_format integer, p_is_owned boolean
)
returns table (input text, has_history boolean)
language sql stable as $$
    select
        (select * from dbos._input_of(p_id, p_legacy_input)),
        exists (
            select from dbos.operation_outputs as step where step.workflow_uuid = p_id
            union all
            select from dbos.step_failures as failed where failed.workflow_uuid = p_id
            union all
            select from dbos.cancelled_calls as cancelled where cancelled.workflow_uuid = p_id
            union all
            select from dbos.log_marks as mark where mark.workflow_uuid = p_id
            union all
            select from dbos.log_frontiers as frontier where frontier.workflow_uuid = p_id
            union all
            select from dbos.issued_keys as issued where issued.workflow_uuid = p_id
            union all
            select from dbos.last_waits as kept where kept.workflow_uuid = p_id
            union all
            select from dbos.waits as wait where not p_is_owned and wait.workflow_uuid = p_id
        ) or (coalesce(p_log_format, 1) > 2 and dbos._begun_steps(p_id) is not null)
    -- Keeps the planner from repeating these wherever they are named.
    offset 0;
$$;

-- The input and the history in the form that a worker of p_reader_format takes. A first run has
-- nothing to read. What is over p_most_bytes is left to read_history.
create or replace function dbos._replay_of(
    p_row dbos.workflow_status,
    p_input text,
    p_has_history boolean,
    p_reader_format integer,
    p_most_bytes bigint,
    p_now bigint
)
returns table (input text, history json)
language sql stable as $$
    select
        case when (octet_length(p_input) > p_most_bytes) is not true then p_input end,
        case
            when octet_length(p_input) > p_most_bytes or p_has_history and (
                p_most_bytes is not null
                and dbos._history_bytes(p_row.workflow_uuid, p_most_bytes) > p_most_bytes
            ) then json_build_object('is_paged', true)
            when p_has_history then dbos._read_history(p_reader_format, p_row.workflow_uuid, p_now)
            when p_reader_format > 1 then json_build_object(
                'began_at', coalesce(p_row.began_at, p_now),
                'seed', coalesce(p_row.seed, md5(p_row.workflow_uuid)::uuid),
                'now', p_now, 'format', coalesce(p_row.log_format, 1),
                'generation', p_row.generation, 'cancel', p_row.cancel_state,
                'context', p_row.context::text
            )
        end;
$$;

-- What a claim would give a worker, without claiming. An id that has ended, or is gone, has no row.
create or replace function dbos.list_histories(
    workflow_ids text[], application text, log_format integer default 1
)
returns table (
    workflow_id text,
    name text,
    class_name text,
    config_name text,
    version text,
    is_served_elsewhere boolean,
    serialization text,
    input text,
    history json
)
language plpgsql stable as $$
#variable_conflict use_variable
declare
    v_format constant integer :=
        dbos._checked_count('log_format', dbos._required('log_format', log_format));
    v_most_bytes constant bigint := dbos._share_of_budget(v_format, cardinality(workflow_ids));
    v_now constant bigint := dbos._now_ms();
begin
    return query
    select
        workflow.workflow_uuid, workflow.name, nullif(workflow.class_name::text, ''),
        nullif(workflow.config_name::text, ''), workflow.application_version,
        workflow.application_name is null and exists (
            select from dbos.workflow_types as known
            where known.name = workflow.name and known.application_name <> application
        ),
        workflow.serialization, replay.input, replay.history
    from dbos.workflow_status as workflow
    cross join lateral dbos._kept_for(
        workflow.workflow_uuid, workflow.inputs, workflow.log_format, workflow.owner_xid is not null
    ) as kept
    cross join lateral dbos._replay_of(
        workflow, kept.input, kept.has_history, v_format, v_most_bytes, v_now
    ) as replay
    where workflow.workflow_uuid = any(workflow_ids)
        and workflow.status not in ('SUCCESS', 'ERROR', 'CANCELLED')
    order by workflow.created_at, workflow.workflow_uuid;
end;
$$;
comment on function dbos.list_histories is
'The inputs and recorded steps of unfinished workflows, for an application to replay as a check.';

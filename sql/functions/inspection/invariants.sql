-- What must hold whatever has crashed. Rows from before dbos_pg was installed have no `arrival`,
-- and are not held to what older SDKs did not do.

create or replace function dbos._status_violations()
returns table (invariant text, workflow_id text, detail text)
language sql stable as $$
    select rule.invariant, workflow.workflow_uuid, rule.detail
    from dbos.workflow_status as workflow
    left join dbos.workflow_output as outcome on workflow.workflow_uuid = outcome.workflow_uuid
    cross join lateral (
        select
            dbos._is_active(workflow.status),
            dbos._has_ended(workflow.status) or workflow.status = 'MAX_RECOVERY_ATTEMPTS_EXCEEDED'
    ) as state (is_active, has_stopped)
    cross join lateral (
        values
        (
            'known_status', 'Its status is none of the seven.',
            not state.is_active and state.has_stopped is not true
        ),
        (
            'stopped_holds_nothing', 'It has stopped, but has an owner or a deduplication id.',
            state.has_stopped and num_nonnulls(workflow.owner_xid, workflow.deduplication_id) > 0
        ),
        (
            'stopped_has_end_time', 'It has stopped, but has no completed_at.',
            state.has_stopped and workflow.completed_at is null
        ),
        (
            'error_is_stored', 'It is in ERROR, but has no error.',
            workflow.status = 'ERROR' and coalesce(outcome.error, workflow.error) is null
        ),
        (
            'unfinished_has_no_outcome', 'It is unfinished, but has an outcome.',
            state.is_active and outcome.workflow_uuid is not null
        ),
        (
            'waiting_has_queue', 'It is on no queue, so nothing would claim it.',
            workflow.status in ('ENQUEUED', 'DELAYED') and workflow.queue_name is null
        ),
        (
            'delayed_has_time', 'It is DELAYED until no time.',
            workflow.status = 'DELAYED' and workflow.delay_until_epoch_ms is null
        )
    ) as rule (invariant, detail, is_broken)
    where workflow.arrival is not null and rule.is_broken;
$$;

create or replace function dbos._progress_violations()
returns table (invariant text, workflow_id text, detail text)
language sql stable as $$
    select 'owner_is_registered', workflow.workflow_uuid, 'Its worker is gone, and left it owned.'
    from dbos.workflow_status as workflow
    where workflow.status = 'PENDING' and workflow.owner_xid like '%:%'
        and not exists (
            select from dbos.worker_leases as worker
            where worker.worker_id = split_part(workflow.owner_xid, ':', 1)
        )
    union all
    select 'sleeper_has_wait', workflow.workflow_uuid, 'It is asleep, and nothing would wake it.'
    from dbos.workflow_status as workflow
    where workflow.status = 'PENDING' and workflow.owner_xid is null
        and workflow.wake_at = dbos._never()
        and not exists (
            select from dbos.waits as wait where wait.workflow_uuid = workflow.workflow_uuid
            union all
            select from dbos._explain_suspicion(workflow)
        )
    union all
    select
        'no_lost_wake_up', wait.workflow_uuid,
        format('What step %s waits for has happened, and no signal says so.', wait.step_id)
    from dbos.waits as wait
    inner join dbos.workflow_status as workflow on wait.workflow_uuid = workflow.workflow_uuid
    where wait.subject_id is not null and dbos._is_asleep(workflow, (select dbos._now_ms()))
        and dbos._has_happened(wait.kind, wait.subject_id, wait.key, wait.stream_offset)
        and not exists (
            select from dbos.signals as signal
            where signal.subject_id = wait.subject_id
                and coalesce(signal.change = dbos._change(wait.kind, wait.key), true)
        )
        and wait.wait_id not in (select unnest(review.wait_ids) from dbos.wait_reviews as review)
        and not exists (
            select from dbos.signals as signal where signal.waiter_id = wait.workflow_uuid
        )
    union all
    -- A limit that was lowered is exceeded for a while, but by no row that started since.
    select
        'within_concurrency', max(workflow.workflow_uuid),
        format('Queue %L has %s running, past a limit of %s.', queue.name, count(*), scope.most)
    from dbos.queues as queue
    inner join dbos.workflow_status as workflow on queue.name = workflow.queue_name
    cross join lateral (
        values
        (null, queue.concurrency),
        (workflow.queue_partition_key, queue.partition_concurrency)
    ) as scope (partition_key, most)
    where workflow.status = 'PENDING' and workflow.started_at_epoch_ms > queue.updated_at
    group by queue.name, scope.partition_key, scope.most
    having count(*) > scope.most;
$$;

create or replace function dbos._history_violations()
returns table (invariant text, workflow_id text, detail text)
language sql stable as $$
    select 'rows_have_workflow', kept.workflow_uuid, 'It has stored rows, but does not exist.'
    from (
        select stored.workflow_uuid from dbos.workflow_input as stored
        union
        select stored.workflow_uuid from dbos.workflow_output as stored
        union
        select step.workflow_uuid from dbos.operation_outputs as step
    ) as kept
    where not exists (
        select from dbos.workflow_status as workflow
        where workflow.workflow_uuid = kept.workflow_uuid
    )
    union all
    select
        'step_has_one_outcome', step.workflow_uuid,
        format('Step %s has both an output and an error.', step.function_id)
    from dbos.operation_outputs as step
    where step.kind is not null and step.output is not null and step.error is not null
    union all
    select
        'position_is_unique', entry.workflow_uuid,
        format('Position %s of its log has %s entries.', entry.log_position, count(*))
    from (
        select step.workflow_uuid, step.log_position from dbos.operation_outputs as step
        where step.log_position is not null
        union all
        select mark.workflow_uuid, mark.log_position from dbos.log_marks as mark
    ) as entry
    group by entry.workflow_uuid, entry.log_position
    having count(*) > 1
    union all
    select 'stream_is_gapless', entry.workflow_uuid, format('Stream %L has a gap.', entry.key)
    from dbos.streams as entry
    group by entry.workflow_uuid, entry.key
    having min(entry."offset") <> 0 or max(entry."offset") <> count(*) - 1
    union all
    select
        'consumed_once_with_step', sent.destination_uuid,
        format(
            'Step %s consumed %s message(s), and must have one and a record.',
            sent.consumed_by_function_id, count(*)
        )
    from dbos.notifications as sent
    where sent.consumed and sent.arrival is not null and sent.discarded_at is null
        and not dbos._is_spent(sent)
    group by sent.destination_uuid, sent.consumed_by_function_id
    having count(*) > 1 or not exists (
        select from dbos.operation_outputs as step
        where step.workflow_uuid = sent.destination_uuid
            and step.function_id = sent.consumed_by_function_id
    );
$$;

create or replace function dbos._request_violations()
returns table (invariant text, workflow_id text, detail text)
language sql stable as $$
    select rule.invariant, sent.destination_uuid, format(rule.detail, request.request_id)
    from dbos.requests as request
    inner join dbos.notifications as sent on request.request_id = sent.message_uuid
    cross join lateral (
        values
        (
            'request_matches_message', 'Request %L has another workflow or step than its message.',
            request.workflow_uuid <> sent.destination_uuid
            or sent.consumed_by_function_id is not null
            and sent.consumed_by_function_id is distinct from request.received_step_id
        ),
        (
            'request_has_one_answer', 'Request %L must have an output or an error, with a tag.',
            num_nonnulls(request.output, request.error) <> num_nonnulls(request.serialization)
        ),
        (
            'reply_is_stored', 'The reply to request %L lacks its value or its step.',
            request.reply_step_id is not null and (request.serialization is null or not exists (
                select from dbos.operation_outputs as step
                where step.workflow_uuid = sent.destination_uuid
                    and step.function_id = request.reply_step_id
            ))
        ),
        (
            'dropped_request_is_answered', 'Request %L is out of reach, and has no answer.',
            request.serialization is null
            and (dbos._is_spent(sent) or sent.discarded_at is not null)
        )
    ) as rule (invariant, detail, is_broken)
    where rule.is_broken;
$$;

create or replace function dbos._long_life_violations()
returns table (invariant text, workflow_id text, detail text)
language sql stable as $$
    select rule.invariant, workflow.workflow_uuid, rule.detail
    from dbos.workflow_status as workflow
    cross join lateral (
        values
        (
            'format_bars_older_workers',
            'It has continued or was asked to cancel, and a worker that knows neither may take it.',
            coalesce(workflow.log_format, 1) < 3
        ),
        (
            'grace_ends', 'It was asked to cancel, and has no deadline.',
            workflow.cancel_state is not null and workflow.workflow_deadline_epoch_ms is null
        ),
        (
            'cancel_is_heard_once', 'Its history and its row differ on whether it has heard.',
            case
                when dbos._heard_cancel_at(workflow.workflow_uuid) is not null
                    then dbos._is_cancel_unheard(workflow.cancel_state)
                else workflow.cancel_state = 'heard' and workflow.generation is null
            end
        ),
        (
            'cancel_wakes', 'It was asked to cancel while it ran, and is suspended unaware.',
            workflow.cancel_state = 'requested' and dbos._is_suspended(workflow)
        )
    ) as rule (invariant, detail, is_broken)
    where num_nonnulls(workflow.generation, workflow.cancel_state) > 0 and rule.is_broken;
$$;

-- In SQL rather than PL/pgSQL, so that it is planned freely: it reads whole tables.
create or replace function dbos.check_invariants()
returns table (invariant text, workflow_id text, detail text)
language sql stable as $$
    select * from dbos._status_violations()
    union all
    select * from dbos._progress_violations()
    union all
    select * from dbos._history_violations()
    union all
    select * from dbos._request_violations()
    union all
    select * from dbos._long_life_violations();
$$;
comment on function dbos.check_invariants is
'One row for each violation of the engine''s rules; none on a healthy database. Reads every table.';

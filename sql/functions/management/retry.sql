-- Running a failed workflow again, from the step whose error ended it.
-- explain_retry.sql decides what is forgotten.

-- Cuts the log of a locked workflow at its failure.
create or replace function dbos._cut_at_failure(p_id text)
returns void
language plpgsql as $$
declare
    v_position constant bigint := dbos._next_position(p_id);
    v_failure record;
    v_step_ids integer[];
    v_reasons text[];
    v_earlier integer[];
    v_failed_at bigint;
begin
    select failure.* into v_failure from dbos._failure_of(p_id) as failure;
    select array_agg(step.step_id), array_agg(step.reason) into v_step_ids, v_reasons
    from dbos._forgotten_by_retry(p_id) as step;
    v_earlier := array(
        select step.id from unnest(v_step_ids) as step (id) where step.id < v_failure.aftermath
    );
    v_failed_at := coalesce(v_failure.log_position, (
        select min(step.log_position) from dbos.operation_outputs as step
        where step.workflow_uuid = p_id and step.function_id = any(v_earlier)
            and dbos._has_failed(step)
    ));

    perform dbos._keep_forgotten(p_id, 'retry', v_step_ids, v_reasons);
    perform dbos._forget_children(p_id, v_failure.aftermath);
    perform dbos._forget_steps(p_id, v_failure.aftermath, v_earlier);

    -- A step that the failure cut off in its back-off starts afresh too.
    delete from dbos.step_failures as failed where failed.workflow_uuid = p_id;
    -- What ran after the failure may have undone the work that progress speaks of.
    delete from dbos.step_progress as stored where stored.workflow_uuid = p_id;

    delete from dbos.cancelled_calls as cancelled
    where cancelled.workflow_uuid = p_id and cancelled.next_function_id = v_failure.aftermath;

    update dbos.notifications as sent set consumed = false, consumed_by_function_id = null
    where sent.destination_uuid = p_id
        and (
            sent.consumed_by_function_id >= v_failure.aftermath
            or sent.consumed_by_function_id = any(v_earlier)
        );

    update dbos.issued_keys as issued set is_forgotten = true
    where issued.workflow_uuid = p_id and issued.step_id >= v_failure.aftermath;

    delete from dbos.log_marks as mark
    where mark.workflow_uuid = p_id and case
        when mark.kind <> 'timers' or v_failed_at is null
            then mark.next_step_id > v_failure.aftermath
        -- The body may have made calls on hearing these timers, and only then met a step's error.
        when mark.log_position = v_failed_at and v_failure.step_id < v_failure.aftermath
            then mark.next_step_id >= v_failure.aftermath
        else mark.log_position >= v_failed_at
    end;
    perform dbos._mark_restart(p_id, v_position, v_failure.aftermath);
end;
$$;

-- Runs a locked workflow again, where p_row says: from its failure, or from where it timed out.
create or replace function dbos._retry(p_row dbos.workflow_status)
returns void
language plpgsql as $$
begin
    if p_row.status = 'ERROR' then
        perform dbos._cut_at_failure(p_row.workflow_uuid);
    end if;
    perform dbos._requeue(p_row);
end;
$$;

-- Raises: 22023, naming the steps.
create or replace function dbos._refuse_to_repeat(p_id text)
returns void
language plpgsql as $$
begin
    perform dbos._refuse(
        format(
            'a retry of workflow_id %L would run again %s: %s', p_id,
            (
                select string_agg(distinct case
                    when step.reason like '%at_most_once' then 'what is to run at most once'
                    else 'what other tasks have done'
                end, ', and ')
                from dbos._explain_retry(p_id) as step
                where step.needs_force
            ),
            dbos._say_list(array(
                select dbos._say_step(p_id, step.workflow_id, step.step_id, step.name, step.task)
                from dbos._explain_retry(p_id) as step
                where step.needs_force
            ))
        ),
        'explain_retry lists them all. If they are safe to repeat, retry with force.'
    );
end;
$$;

create or replace function dbos._warn_of_retry(p_row dbos.workflow_status)
returns void
language plpgsql as $$
declare
    v_later constant text := dbos._say_steps_after_failure(p_row.workflow_uuid);
begin
    perform dbos._warn_if_forked(p_row, 'a retry');
    if v_later is not null then
        perform dbos._warn_about(p_row.workflow_uuid, '01DC8', format(
            'a retry of workflow %L forgets, and does not reverse, what ran after its failure: %s. '
            'If that undid an earlier step, it needs a fork from that step instead',
            p_row.workflow_uuid, v_later
        ));
    end if;
end;
$$;

-- Locks: the workflows and their descendants. Raises: 22023.
create or replace function dbos.retry_workflows(
    workflow_ids text[],
    queue_name text default null,
    partition_key text default null,
    version text default null,
    force boolean default false
)
returns table (workflow_id text, outcome text)
language plpgsql as $$
declare
    v_locked text[];
    v_given record;
    v_row dbos.workflow_status;
    v_children text[];
begin
    v_locked := dbos._lock_workflows(workflow_ids, true);
    for v_given in select given.* from dbos._rows_of(workflow_ids, v_locked) as given loop
        workflow_id := v_given.id;
        v_row := v_given.found_row;
        outcome := case
            when v_row.workflow_uuid is null then 'not_found'
            when v_row.status is distinct from 'ERROR' then 'not_failed'
            when force then 'retried'
            when exists (select from dbos._explain_retry(v_given.id) as step where step.needs_force)
                then 'would_repeat'
            else 'retried'
        end;
        if outcome = 'retried' then
            v_row := dbos._placed(v_row, queue_name, partition_key, version);
            perform dbos._warn_of_retry(v_row);
            v_children := v_children
                || array(select workflow_uuid from dbos._retried_with(v_given.id) offset 1);
            perform dbos._retry(v_row);
            perform dbos._audit(
                'retry', 'workflow', array[workflow_id],
                dbos._placement(queue_name, partition_key, version)
                || jsonb_build_object('force', nullif(force, false))
            );
        end if;
        return next;
    end loop;

    -- Last, so that a child which was named too has gone where the caller said.
    for v_row in select * from dbos._retriable(v_children) loop
        perform dbos._warn_if_forked(v_row, 'the retry of its parent');
        perform dbos._retry(dbos._placed(v_row, null, null, version));
        perform dbos._audit(
            'retry', 'workflow', array[v_row.workflow_uuid], dbos._placement(null, null, version)
        );
    end loop;
end;
$$;
comment on function dbos.retry_workflows is
'Runs workflows again from their failures: `retried`, `would_repeat`, `not_failed`, `not_found`.';

create or replace function dbos.retry_workflow(
    workflow_id text,
    queue_name text default null,
    partition_key text default null,
    version text default null,
    force boolean default false
)
returns text
language plpgsql as $$
#variable_conflict use_variable
begin
    case dbos._found(workflow_id, (
        select done.outcome
        from dbos.retry_workflows(array[workflow_id], queue_name, partition_key, version, force)
            as done
    ))
        when 'not_failed' then
            perform dbos._refuse(
                format('workflow_id %L is not in ERROR', workflow_id),
                'Resume a workflow that is cancelled or parked; rewind one that succeeded.'
            );
        when 'would_repeat' then perform dbos._refuse_to_repeat(workflow_id);
        else return 'retried';
    end case;
end;
$$;
comment on function dbos.retry_workflow is
'Runs a failed workflow again from the step whose error ended it, and a failed child with it.';

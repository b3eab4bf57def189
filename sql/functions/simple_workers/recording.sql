-- What a simple worker writes. Each call waits for the workflow's lock, and raises DB004 unless the
-- token holds it, so that a transaction around the call is undone with it.

-- Raises: 42501, DB004.
create or replace function dbos._lock_run(p_id text, p_token text)
returns dbos.workflow_status
language plpgsql as $$
declare
    v_row dbos.workflow_status;
begin
    -- A frozen worker must let go.
    perform set_config('idle_in_transaction_session_timeout', '5s', true);
    select workflow.* into v_row
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id
        and dbos._is_held(workflow.status, workflow.owner_xid, p_token)
    for no key update;

    if not found or v_row.workflow_deadline_epoch_ms <= dbos._now_ms() then
        raise exception 'this run no longer holds workflow %', quote_nullable(p_id)
            using errcode = 'DB004',
                hint = 'It has ended, expired, been suspended or been taken over. Drop the run.';
    end if;
    perform dbos._check_may_work(v_row.application_name);
    return v_row;
end;
$$;

-- Raises: 22023; DB005 if the step id has a record, unless that has the name p_repeats.
create or replace function dbos._check_step_id(p_id text, p_step_id integer, p_repeats text)
returns void
language plpgsql as $$
declare
    v_name text;
begin
    if dbos._required('step_id', p_step_id) not between 0 and 2000000000 then
        perform dbos._refuse('step_id must be from 0 to 2000000000');
    end if;

    select step.function_name into v_name
    from dbos.operation_outputs as step
    where step.workflow_uuid = p_id and step.function_id = p_step_id;
    if found and v_name is distinct from p_repeats then
        raise exception 'step % of workflow % is recorded already, as %',
            p_step_id, quote_literal(p_id), quote_literal(v_name)
            using errcode = 'DB005';
    end if;
end;
$$;

-- Raises: 22023.
create or replace function dbos._checked_own_step(p_name text)
returns text
language plpgsql as $$
begin
    if starts_with(dbos._required_name('name', p_name), 'DBOS.') then
        perform dbos._refuse(format('name %L is reserved, as are all that start so', p_name));
    end if;
    return p_name;
end;
$$;

-- Raises: 22023.
create or replace function dbos._checked_error(p_error json)
returns text
language plpgsql as $$
begin
    -- Unicode escapes are defused for jsonb.
    if jsonb_typeof(dbos._to_jsonb(replace(p_error::text, E'\\u', E'\\n')) -> 'message')
        is distinct from 'string'
    then
        perform dbos._refuse('error must be like {"name": "Declined", "message": "no funds"}');
    end if;
    return dbos._checked_payload('error', p_error::text);
end;
$$;

-- Gives one outcome its record, and drops the count of the attempts before it.
create or replace function dbos._record_outcome(
    p_row dbos.workflow_status, p_step_id integer, p_name text, p_output text, p_error text
)
returns void
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
    v_attempts integer;
begin
    delete from dbos.step_failures as failed
    where failed.workflow_uuid = p_row.workflow_uuid and failed.function_id = p_step_id
    returning failed.failures + 1 into v_attempts;

    perform dbos._insert_steps(array[row(
        p_row.workflow_uuid, p_step_id, p_name, 'step', p_output, p_error, 'portable_json', null,
        v_attempts, least(dbos._to_instant(now()) + dbos._clock_offset_ms(), v_now), v_now,
        p_row.application_name, null, null, null, null
    )::dbos.step_record], v_now);
end;
$$;

-- Raises: 22023, 42501, DB004, DB005.
create or replace function dbos.record_step(
    workflow_id text,
    token text,
    step_id integer,
    name text,
    output json default null,
    out cancel_requested boolean
)
language plpgsql as $$
declare
    v_row constant dbos.workflow_status := dbos._lock_run(workflow_id, token);
begin
    perform dbos._check_step_id(workflow_id, step_id, null);
    perform dbos._record_outcome(
        v_row, step_id, dbos._checked_own_step(name),
        dbos._checked_payload('output', coalesce(output::text, 'null')), null
    );
    cancel_requested := v_row.cancel_state is not null;
end;
$$;
comment on function dbos.record_step is
'Records a step''s result, and says whether the workflow has been asked to cancel.';

-- The pause after so many failures. Raises: 22023.
create or replace function dbos._back_off_ms(
    p_failures integer, p_interval interval, p_backoff double precision, p_longest interval
)
returns bigint
language plpgsql as $$
declare
    v_first constant bigint := dbos._checked_duration(
        'retry_interval', dbos._to_ms(dbos._required('retry_interval', p_interval))
    );
    v_longest constant bigint := greatest(v_first, dbos._checked_duration(
        'max_retry_interval', dbos._to_ms(dbos._required('max_retry_interval', p_longest))
    ));
begin
    if dbos._required('backoff', p_backoff) not between 1 and 1000 then
        perform dbos._refuse('backoff must be from 1 to 1000');
    end if;
    return least(v_first * exp(least((p_failures - 1) * ln(p_backoff), 50))::numeric, v_longest);
end;
$$;

-- Raises: 22023, 42501, DB004, DB005.
create or replace function dbos.fail_step(
    workflow_id text,
    token text,
    step_id integer,
    name text,
    error json,
    max_attempts integer default 1,
    retry_interval interval default '1 second',
    backoff double precision default 2,
    max_retry_interval interval default '1 hour',
    out is_suspended boolean
)
language plpgsql as $$
#variable_conflict use_variable
declare
    v_row constant dbos.workflow_status := dbos._lock_run(workflow_id, token);
    v_error constant text := dbos._checked_error(error);
    v_attempt constant integer := 1 + coalesce((
        select failed.failures from dbos.step_failures as failed
        where failed.workflow_uuid = workflow_id and failed.function_id = step_id
    ), 0);
    v_pause_ms constant bigint :=
        dbos._back_off_ms(v_attempt, retry_interval, backoff, max_retry_interval);
begin
    perform dbos._check_step_id(workflow_id, step_id, null), dbos._checked_own_step(name);
    is_suspended := v_attempt
        < dbos._checked_count('max_attempts', dbos._required('max_attempts', max_attempts));

    if is_suspended then
        perform dbos.fail_attempts(jsonb_build_array(jsonb_build_object(
            'workflow_id', workflow_id, 'token', token, 'step_id', step_id, 'name', name,
            'attempt', v_attempt, 'error', v_error, 'retry_in_ms', v_pause_ms
        )));
        perform dbos._suspend_for(workflow_id, step_id, 'retry');
    else
        perform dbos._record_outcome(v_row, step_id, name, null, v_error);
    end if;
end;
$$;
comment on function dbos.fail_step is
'Suspends the workflow until the step''s next attempt or, after the last, records its error.';

-- Raises: 22023, 42501, DB004.
create or replace function dbos.finish_workflow(
    workflow_id text,
    token text,
    output json default null,
    error json default null,
    failed_step_id integer default null
)
returns void
language plpgsql as $$
begin
    perform dbos._lock_run(workflow_id, token);
    if output is not null and error is not null then
        perform dbos._refuse('give an output or an error, not both');
    end if;

    perform dbos.finish_workflows(jsonb_build_array(jsonb_build_object(
        'workflow_id', workflow_id, 'token', token,
        'output', case
            when error is null then dbos._checked_payload('output', coalesce(output::text, 'null'))
        end,
        'error', case when error is not null then dbos._checked_error(error) end,
        'failed_step_id', failed_step_id
    )));
end;
$$;
comment on function dbos.finish_workflow is
'Ends a workflow in SUCCESS, or with an error in ERROR. A retry goes on from failed_step_id.';

-- Raises: 22023, 42501, DB004.
create or replace function dbos.release_workflow(
    workflow_id text, token text, cause text default 'handed_over', reason text default null
)
returns void
language plpgsql as $$
#variable_conflict use_variable
declare
    v_row constant dbos.workflow_status := dbos._lock_run(workflow_id, token);
    v_cause constant text :=
        dbos._checked_choice('cause', cause, '{handed_over,yielded,diverged,cancelled}');
begin
    if v_cause = 'yielded' then
        -- It has got further and left its worker alive, and takes its turn behind the others.
        delete from dbos.suspects as suspect where suspect.workflow_uuid = workflow_id;
        perform dbos._disown(array[workflow_id], false, dbos._now_ms());
    elsif v_cause = 'cancelled' and v_row.cancel_state is null then
        perform dbos._refuse(format('workflow %L has not been asked to cancel', workflow_id));
    else
        perform dbos._release(workflow_id, v_cause, dbos._checked_text('reason', reason, 65536));
    end if;
end;
$$;
comment on function dbos.release_workflow is
'Gives up a run with no outcome: `handed_over`, `yielded`, `diverged` (parks it) or `cancelled`.';

-- Why a workflow is not finished. Each part gives rows of a reason (a stable word), a detail for
-- people, and as a hint the call that would help.

create or replace function dbos._explain_owner(p_row dbos.workflow_status)
returns table (reason text, detail text, hint text)
language plpgsql as $$
declare
    v_worker dbos.worker_leases;
begin
    select worker.* into v_worker
    from dbos.worker_leases as worker
    where worker.worker_id = split_part(p_row.owner_xid, ':', 1);

    if not found and dbos._is_official(p_row.application_name) then
        return query select
            'unknown_owner',
            format(
                'It is held by executor %L of application %L, which runs on an official SDK and '
                'recovers its own workflows.', p_row.executor_id, p_row.application_name
            ),
            null;
    elsif not found then
        return query select
            'unknown_owner',
            format(
                'It is held by executor %L, which has no lease here. If that process is gone, '
                'recover its workflows.', p_row.executor_id
            ),
            format('select dbos.recover_workflows(array[%L]);', p_row.executor_id);
    elsif not dbos._is_alive(v_worker) then
        return query select
            'dead_owner',
            format(
                'Its worker %L is dead; it was last heard from at %s. Any live worker frees it '
                'within seconds.', v_worker.executor_id,
                dbos._say_time(dbos._to_instant(v_worker.renewed_at))
            ),
            format('select dbos.recover_workflows(array[%L]);', v_worker.executor_id);
    else
        return query select
            'running',
            concat(
                format('It is running on worker %L', v_worker.executor_id),
                ' (' || v_worker.host || ', pid ' || v_worker.pid || ')',
                coalesce(
                    (
                        select format(
                            '. Its last recorded step is %s, %L, at %s.',
                            step.function_id, step.function_name,
                            dbos._say_time(step.retention_timestamp)
                        )
                        from dbos.operation_outputs as step
                        where step.workflow_uuid = p_row.workflow_uuid
                        order by step.function_id desc
                        limit 1
                    ),
                    '. It has recorded no step yet.'
                ),
                dbos._say_running_steps(p_row.workflow_uuid)
            ),
            null;
    end if;
end;
$$;

-- A transaction step ends its session's name with a hash of its workflow's id.
create or replace function dbos._explain_lock(p_row dbos.workflow_status)
returns table (reason text, detail text, hint text)
language sql as $$
    select
        'blocked',
        format(
            'A transaction step, in session %s, waits for %s, behind %s.',
            step.pid,
            case
                when wanted.locktype = 'advisory' then 'an advisory lock'
                when wanted.locktype in ('transactionid', 'tuple') then concat(
                    'a row lock', ' in ' || (
                        select min(claimed.relation::regclass::text)
                        from pg_catalog.pg_locks as claimed
                        where claimed.pid = step.pid and claimed.locktype = 'tuple'
                    )
                )
                else format(
                    '%s on %s', wanted.mode,
                    coalesce(wanted.relation::regclass::text, wanted.locktype)
                )
            end,
            case
                when ahead.pid = 0 then 'a prepared transaction'
                else format('session %s (%L)', ahead.pid, holder.application_name)
            end
        ),
        case
            when ahead.pid = 0 then 'select * from pg_prepared_xacts;'
            else format('select * from pg_stat_activity where pid = %s;', ahead.pid)
        end
    from dbos.worker_leases as worker
    inner join pg_catalog.pg_stat_activity as step
        on strpos(step.application_name, worker.connection_name || ' ' || left(
            encode(sha256(convert_to(p_row.workflow_uuid, 'utf8')), 'hex'), 8
        )) > 0
    inner join pg_catalog.pg_locks as wanted on step.pid = wanted.pid and not wanted.granted
    cross join lateral unnest((pg_blocking_pids(step.pid))[:1]) as ahead (pid)
    left join pg_catalog.pg_stat_activity as holder on ahead.pid = holder.pid
    where worker.worker_id = split_part(p_row.owner_xid, ':', 1);
$$;

create or replace function dbos._explain_back_off(p_id text)
returns table (reason text, detail text, hint text)
language sql as $$
    select
        'backing_off',
        format(
            'Step %s, %L, has failed %s time(s), and is tried again at %s. Last error: %s',
            failed.function_id, failed.function_name, failed.failures,
            dbos._say_time(failed.retry_at),
            coalesce(left(dbos._say_error(failed.last_error), 500), 'not shown')
        ),
        dbos._call_hint('retry_now', p_id)
    from dbos.workflow_status as workflow
    cross join lateral unnest(dbos._steps_backing_off(workflow)) as step (id)
    inner join dbos.step_failures as failed
        on failed.workflow_uuid = p_id and step.id = failed.function_id
    where workflow.workflow_uuid = p_id;
$$;

-- Raises: DB002.
create or replace function dbos.explain_workflow(workflow_id text)
returns table (reason text, detail text, hint text)
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
    v_row dbos.workflow_status;
begin
    select workflow.* into v_row
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = workflow_id;
    if not found then
        perform dbos._not_found(workflow_id);
    end if;

    if not dbos._is_active(v_row.status) then
        return query select * from dbos._explain_end(v_row);
        return;
    elsif v_row.workflow_deadline_epoch_ms <= v_now then
        return query select
            'deadline_passed',
            format(
                'Its deadline passed at %s, so a worker of its application will cancel it.',
                dbos._say_time(v_row.workflow_deadline_epoch_ms)
            ),
            dbos._call_hint('cancel_workflow', workflow_id);
    end if;

    return query select * from dbos._explain_cancel(v_row);

    if v_row.status = 'PENDING' and num_nonnulls(v_row.owner_xid, v_row.executor_id) > 0 then
        return query
        select * from dbos._explain_owner(v_row)
        union all
        select * from dbos._explain_lock(v_row)
        union all
        select * from dbos._explain_back_off(workflow_id);
        return;
    end if;

    return query
    select * from dbos._explain_suspicion(v_row)
    union all
    select * from dbos._explain_slot_deadlock(v_row)
    union all
    select * from dbos._explain_waits(workflow_id) where dbos._is_asleep(v_row, v_now)
    union all
    select * from dbos._explain_unread(workflow_id, v_now) where dbos._is_asleep(v_row, v_now)
    union all
    select * from dbos._explain_back_off(workflow_id) where dbos._is_asleep(v_row, v_now)
    union all
    select
        'delayed',
        format(
            'It is %s until %s.', case when v_row.is_debounced then 'debounced' else 'delayed' end,
            dbos._say_time(v_row.delay_until_epoch_ms)
        ),
        dbos._call_hint('set_workflow_delay', workflow_id, ', ''0 seconds''')
    where v_row.status = 'DELAYED'
    union all
    select * from dbos._explain_routing(v_row)
    union all
    select * from dbos._explain_limits(v_row) where v_row.status <> 'DELAYED';

    if not found then
        return query select * from dbos._explain_turn(v_row, v_now);
    end if;
end;
$$;
comment on function dbos.explain_workflow is
'Says in plain words why a workflow is not finished, with the call that would help.';

-- Failed attempts of steps that will be tried again.

-- Drops what the attempts of a step have left, once it is recorded.
create or replace function dbos._forget_failures(p_id text, p_step_id integer)
returns text
language sql as $$
    delete from dbos.step_failures as failed
    where failed.workflow_uuid = p_id and failed.function_id = p_step_id;
    delete from dbos.step_progress as stored
    where stored.workflow_uuid = p_id and stored.function_id = p_step_id;
    select 'done';
$$;

-- When a step's next attempt is due. Null if none has failed.
create or replace function dbos._retry_at(p_id text, p_step_id integer)
returns bigint
language plpgsql stable as $$
begin
    return (
        select failed.retry_at from dbos.step_failures as failed
        where failed.workflow_uuid = p_id and failed.function_id = p_step_id
    );
end;
$$;

-- Safe to repeat, which is how a worker learns that the back-off is over.
-- Locks: each item's workflow, skipping the busy ones.
create or replace function dbos.fail_attempts(items jsonb)
returns table (item bigint, verdict text, detail json)
language plpgsql as $$
declare
    v_item record;
begin
    for v_item in
        select given.*
        from rows from (jsonb_to_recordset(items) as (
            workflow_id text, token text, step_id integer, name text, attempt integer, error text,
            retry_in_ms numeric, task text, call_number integer
        )) with ordinality as given
    loop
        item := v_item.ordinality;
        verdict := dbos._fence(v_item.workflow_id, v_item.token);
        detail := null;

        if verdict = 'done' then
            insert into dbos.step_failures as failed (
                workflow_uuid, function_id, function_name, failures, last_error, retry_at,
                task, call_number
            )
            values (
                v_item.workflow_id,
                dbos._required('step_id', v_item.step_id),
                dbos._required('name', v_item.name),
                dbos._checked_count('attempt', dbos._required('attempt', v_item.attempt)),
                v_item.error,
                dbos._after(
                    dbos._now_ms(),
                    coalesce(dbos._checked_duration('retry_in_ms', v_item.retry_in_ms), 0)
                ),
                v_item.task, v_item.call_number
            )
            on conflict (workflow_uuid, function_id) do update
            set failures = excluded.failures,
                last_error = excluded.last_error,
                retry_at = excluded.retry_at,
                task = excluded.task,
                call_number = excluded.call_number
            where failed.failures < excluded.failures;

            detail := dbos._waiting_until(dbos._retry_at(v_item.workflow_id, v_item.step_id));
            verdict := case when detail is null then 'done' else 'waiting' end;
        end if;
        return next;
    end loop;
end;
$$;
comment on function dbos.fail_attempts is
'Records failed attempts of steps. The verdict is `waiting` until the next attempt is due.';

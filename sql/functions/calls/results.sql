create or replace function dbos._not_found(p_id text)
returns void
language plpgsql as $$
begin
    raise exception 'workflow_id % does not exist', quote_nullable(p_id) using errcode = 'DB002';
end;
$$;

-- Gives no row for an unknown id. Raises: 42501.
create or replace function dbos.workflow_outcomes(workflow_ids text[])
returns table (workflow_id text, status text, output text, error text, serialization text)
language plpgsql stable as $$
begin
    if not dbos._reads_tables() then
        return query select * from dbos._granted_workflow_outcomes(workflow_ids);
        return;
    end if;

    return query
    select
        workflow.workflow_uuid,
        workflow.status,
        case when workflow.status = 'SUCCESS' then coalesce(stored.output, workflow.output) end,
        case workflow.status
            when 'ERROR' then coalesce(
                stored.error, workflow.error,
                dbos._engine_error('PortableError', 'no error was stored')
            )
            when 'CANCELLED' then dbos._engine_error('WorkflowCancelled', format(
                'workflow %L was cancelled%s', workflow.workflow_uuid, ': ' || workflow.end_reason
            ))
            when 'MAX_RECOVERY_ATTEMPTS_EXCEEDED' then dbos._engine_error(
                case
                    when starts_with(workflow.end_reason, dbos._divergence()) then 'UnexpectedStep'
                    else 'WorkflowParked'
                end,
                format(
                    'workflow %L is parked%s', workflow.workflow_uuid, ': ' || workflow.end_reason
                )
            )
        end,
        case
            when workflow.status in ('SUCCESS', 'ERROR') then workflow.serialization
            else 'portable_json'
        end
    from dbos.workflow_status as workflow
    left join lateral (
        select outcome.output, outcome.error
        from dbos.workflow_output as outcome
        where outcome.workflow_uuid = workflow.workflow_uuid
        limit 1
    ) as stored on true
    where workflow.workflow_uuid = any(workflow_ids);
end;
$$;
comment on function dbos.workflow_outcomes is
'Statuses and outcomes as stored text, with their tags. For SDKs; others call workflow_result.';

-- Raises: DB002.
create or replace function dbos.workflow_result(workflow_id text)
returns table (status text, output json, error json)
language plpgsql stable as $$
#variable_conflict use_variable
begin
    if not dbos._reads_tables() then
        return query select * from dbos._granted_workflow_result(workflow_id);
        return;
    end if;

    return query
    select outcome.status, dbos._to_json(outcome.output), dbos._to_json(outcome.error)
    from dbos.workflow_outcomes(array[workflow_id]) as outcome;

    if not found then
        perform dbos._not_found(workflow_id);
    end if;
end;
$$;
comment on function dbos.workflow_result is
'The status of a workflow and, once it has ended, its output or error.';

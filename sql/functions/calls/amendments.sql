-- Replacing a stored value with what its workflow read it as, so that every later run reads the
-- same. The workflow is locked, and each of these is safe to repeat.

-- What is kept of a payload as it was given, by which a repeat of the call is known.
create or replace function dbos._payload_digest(p_payload text)
returns bytea
language sql stable as $$
    select sha256(convert_to(p_payload, 'UTF8'));
$$;

-- The input's tag is also the outcome's, and the format of the steps to come.
create or replace function dbos._amend_input(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_id constant text := p_item ->> 'workflow_id';
    v_tag constant text := dbos._required('serialization', p_item ->> 'serialization');
begin
    insert into dbos.workflow_input as stored (workflow_uuid, inputs, retention_timestamp)
    values (v_id, dbos._required('input', p_item ->> 'input'), dbos._now_ms())
    on conflict (workflow_uuid) do update
    set inputs = excluded.inputs,
        -- A digest would let a reader test guesses at an encrypted input. Only a child needs it.
        given_digest = (
            select coalesce(stored.given_digest, dbos._payload_digest(stored.inputs))
            from dbos.workflow_status as workflow
            where workflow.workflow_uuid = v_id
                and (v_tag = 'portable_json' or workflow.parent_workflow_id is not null)
        );

    update dbos.workflow_status as workflow set serialization = v_tag, inputs = null
    where workflow.workflow_uuid = v_id
        and (workflow.serialization is distinct from v_tag or workflow.inputs is not null);
    return null;
end;
$$;

create or replace function dbos._amend_output(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_id constant text := p_item ->> 'workflow_id';
    v_step_id constant integer := dbos._required('step_id', (p_item ->> 'step_id')::integer);
    v_output constant text := dbos._required('output', p_item ->> 'output');
    v_name text;
begin
    update dbos.operation_outputs as step set output = v_output
    where step.workflow_uuid = v_id and step.function_id = v_step_id and step.output is not null
    returning step.function_name into v_name;

    -- A retry may forget the record, and receive the message again.
    if v_name = 'DBOS.recv' then
        update dbos.notifications as sent
        set message = v_output,
            given_digest = coalesce(sent.given_digest, dbos._payload_digest(sent.message))
        where sent.destination_uuid = v_id and sent.consumed_by_function_id = v_step_id;
    end if;
    return null;
end;
$$;

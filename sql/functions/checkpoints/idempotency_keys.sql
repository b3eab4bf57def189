-- A key is made from its place: a task, a call number and a label. After a retry or a rewind
-- another call may come to the same place, and is given another variant.

create or replace function dbos._note_key(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_step_id constant integer := dbos._required('step_id', (p_item ->> 'step_id')::integer);
    v_label constant text := coalesce(p_item ->> 'label', '');
    v_variant constant integer := coalesce((p_item ->> 'variant')::integer, 0);
begin
    if octet_length(v_label) > 520 then
        perform dbos._checked_text('label', v_label, 520);
    end if;

    insert into dbos.issued_keys (
        workflow_uuid, task, call_number, label, variant, step_id, fingerprint, origin, is_forgotten
    )
    values (
        p_item ->> 'workflow_id', coalesce(p_item ->> 'task', ''),
        coalesce((p_item ->> 'call_number')::integer, v_step_id), v_label, v_variant, v_step_id,
        coalesce(p_item -> 'fingerprint', '{}'), p_item ->> 'origin', false
    )
    on conflict (workflow_uuid, task, call_number, label, variant) do update
    set step_id = excluded.step_id, fingerprint = excluded.fingerprint, is_forgotten = false;

    if v_variant > 0 then
        perform dbos._require_format(p_item ->> 'workflow_id');
    end if;
    return null;
end;
$$;

-- All of a workflow's keys if a retry or a rewind has left any to choose from. Else those of its
-- unrecorded steps, which keep their keys though they are renamed. Null if that is none.
create or replace function dbos._contested_keys(p_id text)
returns json
language plpgsql stable as $$
declare
    v_are_contested constant boolean := exists (
        select from dbos.issued_keys as issued
        where issued.workflow_uuid = p_id and (issued.is_forgotten or issued.variant > 0)
    );
begin
    return (
        select json_agg(json_build_object(
            'task', nullif(issued.task, ''), 'call_number', issued.call_number,
            'label', issued.label, 'variant', issued.variant, 'fingerprint', issued.fingerprint,
            'origin', issued.origin, 'is_forgotten', issued.is_forgotten, 'step_id', issued.step_id
        ) order by issued.step_id, issued.variant, issued.label)
        from dbos.issued_keys as issued
        where issued.workflow_uuid = p_id and (v_are_contested or issued.label <> '' and (
            select true from dbos.operation_outputs as step
            where step.workflow_uuid = p_id and step.function_id = issued.step_id
        ) is null)
    );
end;
$$;

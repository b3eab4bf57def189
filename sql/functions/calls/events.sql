create or replace function dbos._set_event(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_id constant text := p_item ->> 'workflow_id';
    v_key constant text := dbos._required_name('key', p_item ->> 'key');
    v_value constant text := dbos._required('value', p_item ->> 'value');
    v_serialization constant text := coalesce(p_item ->> 'serialization', 'portable_json');
begin
    insert into dbos.workflow_events (workflow_uuid, key, value, serialization)
    values (v_id, v_key, v_value, v_serialization)
    on conflict (workflow_uuid, key) do update
    set value = excluded.value, serialization = excluded.serialization;

    insert into dbos.workflow_events_history (workflow_uuid, function_id, key, value, serialization)
    values (v_id, (p_item ->> 'step_id')::integer, v_key, v_value, v_serialization)
    on conflict (workflow_uuid, function_id, key) do update
    set value = excluded.value, serialization = excluded.serialization;

    perform dbos._notify_readers('dbos_workflow_events_channel', v_id, v_key);
    return dbos._record_unless_in_step(p_item);
end;
$$;

-- Gives no row if the event is not set, or the workflow does not exist yet. Raises: 22023.
create or replace function dbos.event_value(workflow_id text, key text)
returns table (value text, serialization text)
language plpgsql stable as $$
#variable_conflict use_variable
begin
    if not dbos._reads_tables() then
        return query select * from dbos._granted_event_value(workflow_id, key);
        return;
    end if;

    perform
        dbos._checked_id('workflow_id', dbos._required('workflow_id', workflow_id)),
        dbos._required_name('key', key);

    return query
    select event.value, event.serialization
    from dbos.workflow_events as event
    where event.workflow_uuid = workflow_id and event.key = key;
end;
$$;
comment on function dbos.event_value is
'An event as stored text, with its tag. For SDKs; others call dbos.get_event.';

create or replace function dbos.get_event(workflow_id text, key text)
returns json
language plpgsql stable as $$
begin
    if not dbos._reads_tables() then
        return dbos._granted_get_event(workflow_id, key);
    end if;

    return (select dbos._to_json(event.value) from dbos.event_value(workflow_id, key) as event);
end;
$$;
comment on function dbos.get_event is
'The latest value of a workflow''s event, or SQL null if it is not set.';

create or replace function dbos._await_event(p_item jsonb)
returns json
language plpgsql as $$
declare
    v_give_up_at constant bigint := dbos._give_up_at(p_item);
    v_event record;
begin
    select event.* into v_event
    from dbos.event_value(p_item ->> 'subject_id', p_item ->> 'key') as event;

    if not found then
        return dbos._wait_or_time_out(p_item, v_give_up_at);
    end if;
    return dbos._record_step(p_item, v_event.value, null, v_event.serialization);
end;
$$;

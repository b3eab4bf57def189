-- Continuing as new: a workflow begins again under its id, with new input and no history.

-- Events and stream values of earlier generations belong to step -1, below any rewind or fork.
create or replace function dbos._carry_over_published(p_id text)
returns void
language plpgsql as $$
declare
    v_key text := '';
begin
    insert into dbos.workflow_events_history (workflow_uuid, function_id, key, value, serialization)
    select p_id, -1, event.key, event.value, event.serialization
    from dbos.workflow_events as event
    where event.workflow_uuid = p_id and event.key = any(array(
        select past.key from dbos.workflow_events_history as past
        where past.workflow_uuid = p_id and past.function_id >= 0
    ))
    on conflict (workflow_uuid, function_id, key) do update
    set value = excluded.value, serialization = excluded.serialization;

    delete from dbos.workflow_events_history as past
    where past.workflow_uuid = p_id and past.function_id >= 0;

    -- Each stream is read from its end, since it may be far longer than one generation.
    loop
        select entry.key into v_key
        from dbos.streams as entry
        where entry.workflow_uuid = p_id and entry.key > v_key
        order by entry.key
        limit 1;
        exit when not found;

        update dbos.streams as entry set function_id = -1, writer = null, write_number = null
        where entry.workflow_uuid = p_id and entry.key = v_key and entry."offset" > coalesce((
            select old."offset" from dbos.streams as old
            where old.workflow_uuid = p_id and old.key = v_key and old.function_id + 1 = 0
            order by old."offset" desc
            limit 1
        ), -1);
    end loop;
end;
$$;

-- The finished children that were only a part of a workflow's history: it gave them no ids, it has
-- recorded their outcomes, and nobody else has shown an interest in them.
-- Locks: those children, skipping the busy ones.
create or replace function dbos._used_up_children(p_id text, p_generation integer)
returns table (id text, generation integer)
language plpgsql as $$
begin
    return query
    select child.workflow_uuid, child.generation
    from dbos.operation_outputs as started
    inner join dbos.workflow_status as child on started.child_workflow_id = child.workflow_uuid
    where started.workflow_uuid = p_id and started.kind = 'child'
        and child.workflow_uuid
            = dbos._child_id(p_id, dbos._child_suffix(p_generation, started.function_id))
        and child.parent_workflow_id || '' = p_id and dbos._has_ended(child.status)
        and (
            select bool_and(step.workflow_uuid = p_id) and bool_or(step.kind = 'builtin')
            from dbos.operation_outputs as step
            where step.child_workflow_id = child.workflow_uuid
        )
        and not exists (select from dbos.waits as wait where wait.subject_id = child.workflow_uuid)
        -- Whoever asked it something may not have read the reply yet.
        and not exists (
            select from dbos.notifications as sent
            inner join dbos.requests as request on sent.message_uuid = request.request_id
            where sent.destination_uuid = child.workflow_uuid
                and request.asker_id is distinct from p_id
        )
        -- A cancel with `children` reaches its descendants only through it.
        and not exists (
            select from unnest(dbos._family(array[child.workflow_uuid])) as member (id)
            where not dbos._has_happened('outcome', member.id, null, null)
        )
    for update skip locked;
end;
$$;

-- Deletes them, and theirs in turn, but for any that the new input names.
create or replace function dbos._drop_children(p_row dbos.workflow_status, p_input text)
returns void
language plpgsql as $$
declare
    v_ids text[];
begin
    v_ids := array(
        with recursive family (id, generation) as (
            select p_row.workflow_uuid, p_row.generation
            union all
            select child.id, child.generation
            from family
            cross join lateral dbos._used_up_children(family.id, family.generation) as child
            where strpos(p_input, to_json(child.id)::text) = 0
        )
        select family.id from family where family.id <> p_row.workflow_uuid
    );
    if cardinality(v_ids) > 0 then
        begin
            perform dbos._erase(v_ids);
        exception when integrity_constraint_violation or raise_exception then
            -- A user's foreign key or trigger wants them kept.
            null;
        end;
    end if;
end;
$$;

create or replace function dbos._continue(p_item jsonb)
returns void
language plpgsql as $$
declare
    v_id constant text := p_item ->> 'workflow_id';
    v_now constant bigint := dbos._now_ms();
    v_row constant dbos.workflow_status := dbos._lock_workflow(v_id);
begin
    perform dbos._amend_input(p_item);
    perform dbos._spend_messages(v_id, dbos._text_array(p_item -> 'unheard_step_ids')::integer[]);
    perform dbos._carry_over_published(v_id);
    -- Input of another format may name a child where we cannot see it.
    if p_item ->> 'serialization' = 'portable_json' then
        perform dbos._drop_children(v_row, p_item ->> 'input');
    end if;

    perform dbos._forget_steps(v_id, 0, '{}');
    delete from dbos.log_marks as mark where mark.workflow_uuid = v_id;
    delete from dbos.issued_keys as issued where issued.workflow_uuid = v_id;
    delete from dbos.forgotten_records as kept where kept.workflow_uuid = v_id;
    delete from dbos.suspects as suspect where suspect.workflow_uuid = v_id;

    update dbos.workflow_status as workflow
    set generation = coalesce(workflow.generation, 0) + 1,
        -- An earlier format would give the keys of the first generation again.
        log_format = greatest(workflow.log_format, 3),
        began_at = v_now,
        seed = gen_random_uuid(),
        recovery_attempts = 1,
        excused_attempts = null,
        aftermath_child_ids = null,
        cancel_state = dbos._at_rest(workflow.cancel_state)
    where workflow.workflow_uuid = v_id;

    -- It takes its turn behind others that are due, and keeps its slot.
    perform dbos._disown(array[v_id], false, v_now);
end;
$$;

-- Safe to repeat: the repeat is `fenced`.
-- Locks: each item's workflow, skipping the busy ones. Raises: 22023.
create or replace function dbos.continue_workflows(items jsonb)
returns table (item bigint, verdict text, detail json)
language plpgsql as $$
declare
    v_item jsonb;
begin
    for v_item, item in select given.* from jsonb_array_elements(items) with ordinality as given
    loop
        verdict := dbos._fence(v_item ->> 'workflow_id', v_item ->> 'token');
        if verdict = 'done' then
            perform dbos._continue('{"serialization": "portable_json"}' || v_item);
        end if;
        return next;
    end loop;
end;
$$;
comment on function dbos.continue_workflows is
'Begins runs again with no history. Each item has workflow_id, token and the new input.';

-- Starting, stopping and forgetting bulk actions. bulk_batches.sql carries them out.

-- Raises: 22023.
create or replace function dbos._bulk_run(p_action_id bigint)
returns dbos.bulk_runs
language plpgsql stable as $$
declare
    v_run dbos.bulk_runs;
begin
    select run.* into v_run from dbos.bulk_runs as run where run.action_id = p_action_id;
    if not found then
        perform dbos._refuse(
            format('bulk action %s does not exist', dbos._required('action_id', p_action_id)),
            'One is kept for 30 days after it ends.'
        );
    end if;
    return v_run;
end;
$$;

-- The action that has this key already. Raises: 22023, if it was asked to do something else.
create or replace function dbos._repeated_bulk_action(
    p_key text, p_action text, p_is_forced boolean, p_spread_ms bigint
)
returns bigint
language plpgsql as $$
declare
    v_run dbos.bulk_runs;
begin
    select run.* into strict v_run from dbos.bulk_runs as run where run.idempotency_key = p_key;
    if (v_run.action, v_run.is_forced, v_run.spread_ms) <> (p_action, p_is_forced, p_spread_ms) then
        perform dbos._refuse(
            'this was already started, with other options, as bulk action ' || v_run.action_id,
            'Stop that one, and start another with a new idempotency_key.'
        );
    end if;
    return v_run.action_id;
end;
$$;

-- Notes each workflow's state for a new action, and gives how many it may touch.
create or replace function dbos._fill_bulk_run(p_run dbos.bulk_runs, p_ids text[], p_as_of bigint)
returns integer
language plpgsql as $$
declare
    v_total integer;
    v_waiting integer;
    v_outcomes jsonb;
begin
    with added as (
        insert into dbos.bulk_items (
            action_id, workflow_uuid, position, counted_status, counted_since, outcome, reason
        )
        select
            p_run.action_id, chosen.id, chosen.place, chosen.status, chosen.since, chosen.outcome,
            dbos._say_mismatch(chosen.outcome)
        from dbos._bulk_selection(p_run.action, p_ids, p_as_of) as chosen
        returning outcome
    )

    select
        coalesce(sum(tally.total), 0),
        coalesce(sum(tally.total) filter (where tally.outcome is null), 0),
        jsonb_object_agg(tally.outcome, tally.total) filter (where tally.outcome is not null)
    into v_total, v_waiting, v_outcomes
    from (select added.outcome, count(*) as total from added group by added.outcome) as tally;

    update dbos.bulk_runs as run
    set total = v_total,
        remaining = v_waiting,
        outcomes = coalesce(v_outcomes, '{}'),
        pace_ms = run.spread_ms::double precision / greatest(v_waiting, 1),
        ended_at = case when v_waiting = 0 then run.started_at end
    where run.action_id = p_run.action_id;
    return v_waiting;
end;
$$;

-- For a count that was shown earlier, `as_of` skips what has changed since, and `at_most` refuses
-- to go past it. Safe to repeat with an idempotency key.
-- Locks: no workflow. Raises: 22023.
create or replace function dbos.start_bulk_action(
    action text,
    workflow_ids text[],
    spread_over interval default null,
    force boolean default false,
    description text default null,
    idempotency_key text default null,
    as_of timestamptz default null,
    at_most integer default null
)
returns bigint
language plpgsql as $$
declare
    v_action constant text := dbos._checked_bulk_action(action);
    v_spread_ms constant bigint :=
        coalesce(dbos._checked_duration('spread_over', dbos._to_ms(spread_over)), 0);
    v_key constant text := dbos._checked_name('idempotency_key', idempotency_key);
    v_description constant text := dbos._checked_text('description', description, 4096);
    v_is_forced constant boolean := force is true;
    v_now constant bigint := dbos._now_ms();
    v_run dbos.bulk_runs;
    v_waiting integer;
begin
    perform dbos._check_bulk_ids(workflow_ids);
    if v_spread_ms > 30 * 86400000::bigint then
        perform dbos._refuse(
            format('spread_over is %s; the limit is 30 days', dbos._in_words(v_spread_ms))
        );
    end if;

    insert into dbos.bulk_runs (
        idempotency_key, action, is_forced, spread_ms, description, counted_at, started_at, next_at,
        role_name, login_name, actor, client, client_address
    )
    values (
        v_key, v_action, v_is_forced, v_spread_ms, v_description,
        least(dbos._to_instant(as_of), v_now), v_now, v_now,
        dbos._caller(), session_user, nullif(left(current_setting('dbos.actor', true), 512), ''),
        nullif(current_setting('application_name'), ''), inet_client_addr()
    )
    on conflict do nothing
    returning * into v_run;
    if not found then
        return dbos._repeated_bulk_action(v_key, v_action, v_is_forced, v_spread_ms);
    end if;

    v_waiting := dbos._fill_bulk_run(v_run, workflow_ids, dbos._to_instant(as_of));
    if v_waiting > at_most then
        perform dbos._refuse(
            format(
                'this would now touch %s, and at most %s were confirmed',
                dbos._counted(v_waiting, 'workflow'), at_most
            ),
            'Count them again.'
        );
    end if;

    perform dbos._audit('start', 'bulk_action', array[v_run.action_id::text], jsonb_build_object(
        'action', v_action, 'workflows', v_waiting, 'force', nullif(v_is_forced, false),
        'spread_over', case when v_spread_ms > 0 then dbos._in_words(v_spread_ms) end,
        'description', v_description
    ));
    perform dbos._wake_housekeepers();
    return v_run.action_id;
end;
$$;
comment on function dbos.start_bulk_action is
'Has workers retry, cancel, resume or delete workflows in batches. Returns the action''s id.';

-- Locks: the action, and so waits for a batch that is under way. Raises: 22023.
create or replace function dbos.stop_bulk_action(action_id bigint)
returns text
language plpgsql as $$
declare
    v_id constant bigint := (dbos._bulk_run(action_id)).action_id;
begin
    update dbos.bulk_runs as run set ended_at = dbos._now_ms(), was_stopped = true
    where run.action_id = v_id and run.ended_at is null;
    if not found then
        return 'already_ended';
    end if;
    perform dbos._audit('stop', 'bulk_action', array[v_id::text]);
    return 'stopped';
end;
$$;
comment on function dbos.stop_bulk_action is
'Leaves the rest of a bulk action''s workflows alone. Returns `stopped` or `already_ended`.';

-- Deletes a batch of the actions that ended 30 days ago. True if there may be more.
-- Locks: those actions, skipping the busy ones.
create or replace function dbos._prune_bulk_actions(p_now bigint)
returns boolean
language plpgsql as $$
declare
    v_id bigint;
    v_room integer := 1000;
    v_count integer;
begin
    for v_id in
        select run.action_id from dbos.bulk_runs as run
        where run.ended_at < p_now - 30 * 86400000::bigint
        order by run.ended_at
        limit 10
        for update skip locked
    loop
        delete from dbos.bulk_items as item
        where item.action_id = v_id and item.workflow_uuid = any(array(
            select aged.workflow_uuid from dbos.bulk_items as aged
            where aged.action_id = v_id
            limit v_room
        ));
        get diagnostics v_count = row_count;
        v_room := v_room - v_count;
        exit when v_room = 0;
        delete from dbos.bulk_runs as run where run.action_id = v_id;
    end loop;
    return v_room = 0;
end;
$$;

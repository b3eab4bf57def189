-- Which workflows a bulk action takes, and which it skips. Nothing here writes.

-- Raises: 22023.
create or replace function dbos._checked_bulk_action(p_action text)
returns text
language sql as $$
    select dbos._checked_choice(
        'action', dbos._required('action', p_action), '{retry,cancel,resume,delete}'
    );
$$;

-- Raises: 22023.
create or replace function dbos._check_bulk_ids(p_ids text[])
returns void
language plpgsql as $$
begin
    if cardinality(dbos._required('workflow_ids', p_ids)) > 1000000 then
        perform dbos._refuse(
            format('workflow_ids has %s ids; the limit is 1000000', cardinality(p_ids)),
            'Start several bulk actions.'
        );
    elsif exists (
        select from unnest(p_ids) as given (id)
        where given.id is null or octet_length(given.id) > 2048
    ) then
        perform dbos._refuse('workflow_ids must hold no null, and no id of over 2048 bytes');
    end if;
end;
$$;

create or replace function dbos._done_word(p_action text)
returns text
language sql immutable as $$
    select case p_action
        when 'retry' then 'retried' when 'cancel' then 'cancelled' else p_action || 'd'
    end;
$$;

-- When a workflow took its status. A running one's updated_at also changes with each wake.
create or replace function dbos._status_since(p_row dbos.workflow_status)
returns bigint
language sql immutable as $$
    select case p_row.status
        when 'PENDING' then coalesce(p_row.started_at_epoch_ms, p_row.created_at)
        else greatest(p_row.updated_at, p_row.completed_at)
    end;
$$;

-- The outcome for a status that an action does not apply to, or else null.
create or replace function dbos._bulk_mismatch(p_action text, p_status text)
returns text
language sql immutable as $$
    select case
        when p_status is null then 'not_found'
        when p_action = 'retry' and p_status <> 'ERROR' then 'not_failed'
        when p_action = 'cancel' and dbos._has_ended(p_status) then 'already_finished'
        when p_action = 'resume' and p_status in ('SUCCESS', 'ERROR') then 'already_finished'
        when p_action = 'resume' and dbos._is_active(p_status) then 'not_stopped'
    end;
$$;

create or replace function dbos._say_mismatch(p_outcome text)
returns text
language sql immutable as $$
    select case p_outcome
        when 'not_found' then 'It does not exist.'
        when 'not_failed' then 'It is not in error.'
        when 'already_finished' then 'It has already finished.'
        when 'not_stopped' then 'It is neither cancelled nor parked.'
        when 'changed' then 'It has changed since it was counted.'
    end;
$$;

-- Each distinct id with its state, oldest first, so that a parent comes before its children. The
-- outcome is null for those that the action applies to.
create or replace function dbos._bulk_selection(p_action text, p_ids text[], p_as_of bigint)
returns table (id text, place bigint, status text, since bigint, outcome text)
language sql stable as $$
    select
        given.id, row_number() over (order by state.created_at, state.arrival, given.id),
        state.status, state.since, coalesce(
            dbos._bulk_mismatch(p_action, state.status),
            case when state.since > p_as_of then 'changed' end
        )
    from (select distinct unnest(p_ids)) as given (id)
    left join lateral (
        select
            workflow.status, workflow.created_at, workflow.arrival,
            dbos._status_since(workflow) as since
        from dbos.workflow_status as workflow
        where workflow.workflow_uuid = given.id
        offset 0
    ) as state on true;
$$;

-- A delayed workflow whose time has come has still not started.
create or replace function dbos._is_as_counted(p_item dbos.bulk_items, p_row dbos.workflow_status)
returns boolean
language sql immutable as $$
    select coalesce(
        dbos._status_since(p_row) = p_item.counted_since
        and replace(p_row.status, 'DELAYED', 'ENQUEUED')
        = replace(p_item.counted_status, 'DELAYED', 'ENQUEUED'),
        false
    );
$$;

create or replace function dbos._has_children(p_id text)
returns boolean
language plpgsql stable as $$
begin
    return exists (
        select from dbos.workflow_status as child where child.parent_workflow_id = p_id
    );
end;
$$;

-- The descendants that have to go with a workflow: those that its retry takes along, or the
-- cancelled ones that it would await after a resume.
create or replace function dbos._bulk_dependants(p_action text, p_id text)
returns text[]
language plpgsql stable as $$
begin
    if p_action = 'retry' and dbos._has_children(p_id) then
        return array(select workflow_uuid from dbos._retried_with(p_id) offset 1);
    elsif p_action <> 'resume' then
        return '{}';
    end if;
    return array(
        with recursive family (id) as (
            select p_id
            union
            select (started.child).workflow_uuid
            from family
            cross join lateral dbos._started_by(family.id) as started
            where started.seen_at is null and (started.child).status = 'CANCELLED'
                and (started.child).parent_workflow_id = family.id
        )
        select family.id from family where family.id <> p_id
    );
end;
$$;

create or replace function dbos._retry_cautions(p_row dbos.workflow_status)
returns table (outcome text, reason text)
language plpgsql stable as $$
declare
    v_id constant text := p_row.workflow_uuid;
begin
    -- Most forget only the step that failed, and one look costs a quarter of those below.
    if not dbos._has_children(v_id) and not exists (
        select from dbos._repeated_by_retry(v_id) as step
        where step.needs_force or step.reason not in ('failed', 'timer') or step.name = 'DBOS.recv'
    ) then
        return;
    end if;

    return query values
    ('would_repeat', 'A retry would run again ' || dbos._say_list(array(
        select dbos._say_step(v_id, step.workflow_id, step.step_id, step.name, step.task)
        from dbos._explain_retry(v_id) as step
        where step.needs_force
    )) || ', which another task has done or is to run at most once.'),
    (
        'would_forget',
        'After the failure it ran ' || dbos._say_steps_after_failure(v_id) || '. A retry forgets '
        'that without reversing it. If that undid an earlier step, fork it from that step.'
    ),
    (
        'would_fail_again',
        'A recv rejected message ' || quote_literal((dbos._fatal_message(v_id)).message_id)
        || ', which a retry reads again.'
    ),
    (
        'would_fail_again',
        'It awaited children that were cancelled ('
        || dbos._say_ids(dbos._fatal_cancellations(p_row))
        || '), and a retry does not resume them.'
    );
end;
$$;

-- A failure or a cancel travels up a family, so whoever made up for it may be far above.
create or replace function dbos._ancestor_cautions(p_row dbos.workflow_status)
returns table (outcome text, reason text)
language plpgsql stable as $$
declare
    v_child dbos.workflow_status := p_row;
    v_parent dbos.workflow_status;
    -- An id that was deleted and used again can make a workflow its own ancestor.
    v_seen text[] := array[p_row.workflow_uuid];
    v_subject text;
    v_object text := 'it';
begin
    while v_child.parent_workflow_id <> all(v_seen) loop
        select workflow.* into v_parent from dbos.workflow_status as workflow
        where workflow.workflow_uuid = v_child.parent_workflow_id;
        exit when not found;
        v_subject := format(
            'Its %s, %L,', case cardinality(v_seen) when 1 then 'parent' else 'ancestor' end,
            v_parent.workflow_uuid
        );

        return query values (
            'parent_went_on',
            format('%s saw %s end and then ran ', v_subject, v_object)
            || dbos._say_parents_answer(v_child) || ', which may have made up for it.'
        );
        exit when dbos._is_active(v_parent.status) or v_parent.status = 'SUCCESS';
        if v_parent.was_forked_from then
            return query values ('forked', format(
                '%s has been forked, as %s, so its work may be done twice.',
                v_subject, dbos._say_forks(v_parent)
            ));
        end if;

        v_child := v_parent;
        v_seen := v_seen || v_parent.workflow_uuid;
        v_object := quote_literal(v_parent.workflow_uuid);
    end loop;
end;
$$;

-- What the action on this one workflow would warn of, or its explanation advise against. Rows with
-- a null reason do not apply. p_selected has the dependants that are part of the action too.
create or replace function dbos._bulk_cautions(
    p_action text, p_row dbos.workflow_status, p_dependants text[], p_selected text[]
)
returns table (outcome text, reason text)
language plpgsql stable as $$
declare
    v_ids constant text[] := p_row.workflow_uuid || p_dependants;
begin
    if p_action = 'delete' and not dbos._has_ended(p_row.status) then
        return query values ('unfinished', 'It has not finished.');
    elsif p_action = 'delete' and dbos._is_needed(p_row, dbos._never(), 8) then
        return query values ('needed', 'An unfinished workflow started it, or awaits it.');
    elsif p_action = 'retry' then
        return query select * from dbos._retry_cautions(p_row);
    elsif p_action = 'resume' and cardinality(p_dependants) > 0 then
        return query
        select
            'children_left', 'It would go on without its cancelled children ('
            || dbos._say_ids(array_agg(other.id order by other.id)) || '). Select them too.'
        from (select unnest(p_dependants) except select unnest(p_selected)) as other (id)
        having count(*) > 0;
    end if;

    if p_action in ('retry', 'resume') then
        return query
        select caution.*
        from dbos.workflow_status as workflow
        cross join lateral (
            select case workflow.workflow_uuid
                when p_row.workflow_uuid then 'It'
                else 'Its descendant ' || quote_literal(workflow.workflow_uuid)
            end
        ) as named (subject)
        cross join lateral (
            values
            ('forked', case when workflow.was_forked_from then format(
                '%s has been forked, as %s, so its work may be done twice.',
                named.subject, dbos._say_forks(workflow)
            ) end),
            ('cleaned_up', case when p_action = 'resume' and workflow.status = 'CANCELLED'
                and workflow.cancel_state = 'heard' then format(
                '%s has heard of its cancel, so a resume only finishes its clean-up.',
                named.subject
            ) end)
        ) as caution
        where workflow.workflow_uuid = any(v_ids);

        return query select * from dbos._ancestor_cautions(p_row);
    end if;
end;
$$;

-- The first of those, or nulls.
create or replace function dbos._bulk_caution(
    p_action text, p_row dbos.workflow_status, p_dependants text[], p_selected text[],
    out outcome text, out reason text
)
language plpgsql stable as $$
begin
    select caution.outcome, caution.reason into outcome, reason
    from dbos._bulk_cautions(p_action, p_row, p_dependants, p_selected) as caution
    where caution.reason is not null
    limit 1;
end;
$$;

create or replace function dbos._say_skipped_with(p_id text, p_reason text)
returns text
language sql immutable as $$
    select 'It goes with ' || quote_literal(p_id) || ', which is skipped: ' || p_reason;
$$;

-- Looking for cautions reads a workflow's steps, so `max_checked` can keep that to the oldest.
-- Raises: 22023.
create or replace function dbos.preview_bulk_action(
    action text, workflow_ids text[], max_checked integer default null
)
returns table (outcome text, workflows bigint, needs_force boolean, example_id text, reason text)
language plpgsql stable as $$
#variable_conflict use_column
declare
    v_action constant text := dbos._checked_bulk_action(action);
    v_limit constant integer := dbos._checked_count('max_checked', max_checked);
begin
    perform dbos._check_bulk_ids(workflow_ids);
    return query
    with selection as materialized (
        select * from dbos._bulk_selection(v_action, workflow_ids, null)
    ),

    checked as materialized (
        select oldest.id, dependants.ids, caution.outcome, caution.reason
        from (
            select selection.id from selection
            where selection.outcome is null and v_action <> 'cancel'
            order by selection.place
            limit v_limit
        ) as oldest
        inner join dbos.workflow_status as workflow on oldest.id = workflow.workflow_uuid
        cross join lateral dbos._bulk_dependants(v_action, oldest.id) as dependants (ids)
        cross join lateral
            dbos._bulk_caution(v_action, workflow, dependants.ids, workflow_ids) as caution
    ),

    -- An id's first finding stands. Those of ids that were not selected have no place.
    findings (id, place, rank, outcome, reason) as (
        select
            selection.id, selection.place, case when selection.outcome is null then 4 else 0 end,
            coalesce(selection.outcome, case v_action when 'cancel' then 'ready' end, 'unchecked'),
            dbos._say_mismatch(selection.outcome)
        from selection
        union all
        select
            unnest(checked.ids), null, 1, checked.outcome,
            dbos._say_skipped_with(checked.id, checked.reason)
        from checked
        where checked.outcome is not null
        union all
        select checked.id, null, 2, checked.outcome, checked.reason from checked
        where checked.outcome is not null
        union all
        select unnest(checked.id || checked.ids), null, 3, 'ready', null from checked
        where checked.outcome is null
    ),

    verdicts as (
        select distinct on (findings.id collate "C")
            findings.id, findings.rank, findings.outcome, findings.reason,
            max(findings.place) over (partition by findings.id collate "C") as place
        from findings
        order by findings.id collate "C", findings.rank
    )

    select
        verdicts.outcome, count(*), bool_or(verdicts.rank in (1, 2)),
        (array_agg(verdicts.id order by verdicts.place))[1],
        (array_agg(verdicts.reason order by verdicts.place))[1]
    from verdicts
    where verdicts.place is not null
    group by verdicts.outcome
    order by count(*) desc, verdicts.outcome;
end;
$$;
comment on function dbos.preview_bulk_action is
'Counts the workflows that a bulk action would touch, as `ready` or `unchecked`, and would skip.';

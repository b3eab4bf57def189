-- The applications that a rule covers. The general rule's name is empty.
create or replace function dbos._retained_applications(p_name text)
returns text[]
language sql stable as $$
    select case when p_name <> '' then array[p_name] else array(
        select known.application_name from dbos.workflow_types as known
        except
        select rule.application_name from dbos.retention_rules as rule
    ) end;
$$;

create or replace function dbos._retention_scope(p_name text)
returns text
language sql immutable as $$
    select case p_name
        when '' then 'every application that has no rule of its own'
        else 'application ' || quote_literal(p_name)
    end;
$$;

-- Spells out a duration that deletes something at once, or is short enough to be a slip.
create or replace function dbos._warn_of_retention(p_name text, p_keep_ms bigint)
returns void
language plpgsql strict as $$
declare
    v_applications constant text[] := dbos._retained_applications(p_name);
    v_cutoff constant bigint := dbos._now_ms() - p_keep_ms;
    v_most constant integer := 100000;
    v_count integer;
begin
    select count(*) into v_count
    from (
        select from dbos.workflow_status as workflow
        where workflow.completed_at < v_cutoff and dbos._has_ended(workflow.status)
            and workflow.application_name = any(v_applications)
        order by workflow.completed_at
        limit v_most + 1
    ) as expired;

    if v_count > 0 or p_keep_ms < 86400000 then
        raise warning 'retention is now % for %: % will be deleted at once, and each of the rest '
            'that long after it ends, failed or not',
            dbos._in_words(p_keep_ms), dbos._retention_scope(p_name),
            case when v_count > v_most then 'over ' when v_count > 0 then 'up to ' else '' end
            || dbos._counted(least(v_count, v_most), 'finished workflow')
            using hint = 'In an interval, a bare number is seconds and M is minutes. Write the '
                'unit out, as in ''30 days''. Null turns retention off.';
    end if;
end;
$$;

-- Locks: the rule. Raises: 22023.
create or replace function dbos.set_retention(keep interval, application text default null)
returns void
language plpgsql as $$
declare
    v_name constant text := coalesce(dbos._checked_name('application', application), '');
    v_keep_ms constant bigint := dbos._checked_duration('keep', dbos._to_ms(keep));
begin
    if keep is null then
        delete from dbos.retention_rules as rule where rule.application_name = v_name;
        if found then
            perform dbos._audit('set_retention', 'application', array[v_name]);
            -- The general rule takes its place.
            perform dbos._warn_of_retention(v_name, rule.keep_ms)
            from dbos.retention_rules as rule
            where rule.application_name = '' and v_name <> '';
        end if;
        return;
    end if;

    -- A misspelt rule would leave the application under the general one, which may be shorter.
    if v_name <> '' and not exists (
        select from dbos.application_versions as known where known.application_name = v_name
    ) then
        raise warning 'no application named % has launched here', quote_literal(v_name)
            using hint = 'Names are case-sensitive. The rules are in dbos.retention_rules.';
    end if;

    -- A program may set the same rule at each launch.
    if not exists (
        select from dbos.retention_rules as rule
        where rule.application_name = v_name and rule.keep_ms = v_keep_ms
    ) then
        perform dbos._warn_of_retention(v_name, v_keep_ms);
        perform dbos._audit(
            'set_retention', 'application', array[v_name],
            jsonb_build_object('keep', dbos._in_words(v_keep_ms))
        );
    end if;

    insert into dbos.retention_rules (application_name, keep_ms, next_sweep_at)
    values (v_name, v_keep_ms, 0)
    on conflict (application_name) do update
    set keep_ms = excluded.keep_ms, next_sweep_at = 0, sweep_from = null;
end;
$$;
comment on function dbos.set_retention is
'Has workers delete workflows that finished more than `keep` ago. Null turns that off.';

create or replace function dbos._has_step_for(p_id text, p_child_id text)
returns boolean
language sql stable as $$
    select exists (
        select from dbos.operation_outputs as step
        where step.child_workflow_id = p_child_id and step.workflow_uuid || '' = p_id
        union all
        select from dbos.waits as wait
        where wait.subject_id = p_child_id and wait.workflow_uuid || '' = p_id
    );
$$;

-- True while a workflow that is unfinished, or ended after p_cutoff, started, joined or awaits this
-- one: even a finished one needs it to be retried or rewound. So it does for p_depth generations
-- more, through parents that outlived their children.
create or replace function dbos._is_needed(
    p_row dbos.workflow_status, p_cutoff bigint, p_depth integer
)
returns boolean
language plpgsql stable as $$
begin
    return exists (
        select from dbos.workflow_status as workflow
        where workflow.workflow_uuid = any(
            p_row.parent_workflow_id
            || array(
                select step.workflow_uuid from dbos.operation_outputs as step
                where step.child_workflow_id = p_row.workflow_uuid
            )
            || array(
                select wait.workflow_uuid from dbos.waits as wait
                where wait.subject_id = p_row.workflow_uuid
            )
        ) and case
            -- Its parent has continued as new since, and has no record of it.
            when workflow.generation is not null
                and not dbos._has_step_for(workflow.workflow_uuid, p_row.workflow_uuid) then false
            when not dbos._has_ended(workflow.status) or workflow.completed_at >= p_cutoff then true
            when p_depth > 0 and workflow.workflow_uuid = p_row.parent_workflow_id
                and workflow.completed_at >= p_row.completed_at
                then dbos._is_needed(workflow, p_cutoff, p_depth - 1)
        end
    );
end;
$$;

-- At the level INFO, which reaches the worker whatever its client_min_messages.
create or replace function dbos._log_retention(p_rule dbos.retention_rules, p_ids text[])
returns void
language plpgsql as $$
begin
    raise info 'retention of % deleted % (%) under the rule for %',
        dbos._in_words(p_rule.keep_ms), dbos._counted(cardinality(p_ids), 'workflow'), (
            select string_agg(tally.total || ' ' || tally.status, ', ' order by tally.status)
            from (
                select workflow.status, count(*) as total from dbos.workflow_status as workflow
                where workflow.workflow_uuid = any(p_ids)
                group by workflow.status
            ) as tally
        ), dbos._retention_scope(p_rule.application_name);
end;
$$;

-- Deletes a batch of old workflows under each rule that is due, from where its sweep has got to.
-- True if a sweep has further to go.
-- Locks: those rules and workflows, skipping the busy ones.
create or replace function dbos._enforce_retention()
returns boolean
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
    v_rule dbos.retention_rules;
    v_applications text[];
    v_old text[];
    v_from bigint;
    v_until bigint;
    v_next bigint;
    v_has_more boolean := false;
begin
    for v_rule in
        select rule.* from dbos.retention_rules as rule
        where rule.next_sweep_at <= v_now
        for no key update skip locked
    loop
        v_applications := dbos._retained_applications(v_rule.application_name);

        -- Rows that must stay may be many, so a batch also reads a bounded number.
        v_from := coalesce(v_rule.sweep_from, -dbos._never());
        select workflow.completed_at into v_until
        from dbos.workflow_status as workflow
        where workflow.completed_at >= v_from and workflow.completed_at < v_now - v_rule.keep_ms
        order by workflow.completed_at
        offset 2000
        limit 1;

        select
            coalesce(array_agg(expired.workflow_uuid), '{}'),
            case when count(*) = 1000 then max(expired.completed_at) else v_until + 1 end
        into v_old, v_next
        from (
            select workflow.workflow_uuid, workflow.completed_at
            from dbos.workflow_status as workflow
            where workflow.completed_at >= v_from
                and workflow.completed_at < coalesce(v_until + 1, v_now - v_rule.keep_ms)
                and dbos._has_ended(workflow.status)
                and workflow.application_name = any(v_applications)
                and not dbos._is_needed(workflow, v_now - v_rule.keep_ms, 8)
            order by workflow.completed_at
            limit 1000
            for update skip locked
        ) as expired;
        if cardinality(v_old) > 0 then
            perform dbos._log_retention(v_rule, v_old);
            perform dbos._erase(v_old);
        end if;

        -- Rows that must stay are read again by each sweep, so sweeps are up to a minute apart.
        update dbos.retention_rules as rule
        set sweep_from = v_next,
            next_sweep_at = case
                when v_next is null then v_now + least(v_rule.keep_ms / 10, 60000)
                else rule.next_sweep_at
            end
        where rule.application_name = v_rule.application_name;
        v_has_more := v_has_more or v_next is not null;
    end loop;
    return v_has_more;
end;
$$;

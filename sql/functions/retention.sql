-- Locks: the rule. Raises: 22023.
create or replace function dbos.set_retention(keep interval, application text default null)
returns void
language plpgsql as $$
declare
    v_name constant text := coalesce(dbos._checked_name('application', application), '');
begin
    if keep is null then
        delete from dbos.retention_rules as rule where rule.application_name = v_name;
        return;
    end if;

    insert into dbos.retention_rules (application_name, keep_ms, next_sweep_at)
    values (v_name, dbos._checked_duration('keep', dbos._to_ms(keep)), 0)
    on conflict (application_name) do update set keep_ms = excluded.keep_ms, next_sweep_at = 0;
end;
$$;
comment on function dbos.set_retention is
'Has workers delete workflows that finished more than `keep` ago. Null turns that off.';

-- True while an unfinished workflow started, joined or awaits this one.
create or replace function dbos._is_needed(p_id text, p_parent_id text)
returns boolean
language plpgsql stable as $$
begin
    return exists (
        select from dbos.workflow_status as workflow
        where not dbos._has_ended(workflow.status) and workflow.workflow_uuid = any(
            p_parent_id
            || array(
                select step.workflow_uuid from dbos.operation_outputs as step
                where step.child_workflow_id = p_id
            )
            || array(select wait.workflow_uuid from dbos.waits as wait where wait.subject_id = p_id)
        )
    );
end;
$$;

-- Deletes a batch of old workflows under each rule that is due, and gives the largest batch.
-- Locks: those rules and workflows, skipping the busy ones.
create or replace function dbos._enforce_retention()
returns integer
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
    v_rule dbos.retention_rules;
    v_applications text[];
    v_old text[];
    v_most integer := 0;
begin
    for v_rule in
        select rule.* from dbos.retention_rules as rule
        where rule.next_sweep_at <= v_now
        for no key update skip locked
    loop
        v_applications := array[v_rule.application_name];
        if v_rule.application_name = '' then
            v_applications := array(
                select known.application_name from dbos.workflow_types as known
                except
                select rule.application_name from dbos.retention_rules as rule
            );
        end if;

        v_old := array(
            select workflow.workflow_uuid
            from dbos.workflow_status as workflow
            where workflow.completed_at < v_now - v_rule.keep_ms
                and dbos._has_ended(workflow.status)
                and workflow.application_name = any(v_applications)
                and not dbos._is_needed(workflow.workflow_uuid, workflow.parent_workflow_id)
            order by workflow.completed_at
            limit 1000
            for update skip locked
        );
        perform dbos._erase(v_old);

        -- Rows that must stay are read again by each sweep, so sweeps are up to a minute apart.
        if cardinality(v_old) < 1000 then
            update dbos.retention_rules as rule
            set next_sweep_at = v_now + least(v_rule.keep_ms / 10, 60000)
            where rule.application_name = v_rule.application_name;
        end if;
        v_most := greatest(v_most, cardinality(v_old));
    end loop;
    return v_most;
end;
$$;

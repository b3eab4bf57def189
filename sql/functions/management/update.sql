-- Changing one thing about a workflow. Each locks it, and raises DB002 or 22023.

create or replace function dbos.set_workflow_delay(
    workflow_id text, delay interval default null, until timestamptz default null
)
returns void
language plpgsql as $$
declare
    v_status constant text := (dbos._lock_workflow(workflow_id)).status;
begin
    if num_nonnulls(delay, until) <> 1 then
        perform dbos._refuse('give either delay or until');
    elsif v_status <> 'DELAYED' then
        perform dbos._refuse(format('workflow_id %L is %s, not DELAYED', workflow_id, v_status));
    end if;

    update dbos.workflow_status as workflow
    set delay_until_epoch_ms = coalesce(
            dbos._to_instant(until),
            dbos._after(dbos._now_ms(), dbos._checked_duration('delay', dbos._to_ms(delay)))
        ),
        updated_at = dbos._now_ms()
    where workflow.workflow_uuid = workflow_id;
    perform dbos._wake_workers();
    perform dbos._audit('set_delay', 'workflow', array[workflow_id], jsonb_build_object(
        'delay', dbos._in_words(dbos._to_ms(delay)::bigint), 'until', until
    ));
end;
$$;
comment on function dbos.set_workflow_delay is
'Moves the start of a DELAYED workflow: to `delay` from now, or to `until`.';

create or replace function dbos.set_workflow_version(workflow_id text, version text)
returns void
language plpgsql as $$
declare
    v_row constant dbos.workflow_status := dbos._lock_workflow(workflow_id);
begin
    if dbos._checked_name('version', version) is not null and not exists (
        select from dbos.application_versions as known
        where known.version_name = version
            and coalesce(known.application_name = v_row.application_name, true)
    ) then
        raise warning 'version % has not been launched, so the workflow will wait for it',
            quote_literal(version);
    end if;

    update dbos.workflow_status as workflow
    set application_version = version, updated_at = dbos._now_ms()
    where workflow.workflow_uuid = workflow_id;
    perform dbos._wake_workers();
    perform dbos._audit('set_version', 'workflow', array[workflow_id], jsonb_build_object(
        'version', array[v_row.application_version, version]
    ));
end;
$$;
comment on function dbos.set_workflow_version is
'Gives a workflow to another version, or with null to the latest, from its next claim on.';

create or replace function dbos.update_workflow_attributes(
    workflow_id text, attributes jsonb, merge boolean default false
)
returns void
language plpgsql as $$
#variable_conflict use_variable
declare
    v_old constant jsonb := (dbos._lock_workflow(workflow_id)).attributes;
    v_new constant jsonb := dbos._checked_attributes(attributes);
begin
    update dbos.workflow_status as workflow
    set attributes = case when merge then coalesce(v_old || v_new, v_old, v_new) else v_new end,
        updated_at = dbos._now_ms()
    where workflow.workflow_uuid = workflow_id;

    -- Only the keys, since the values may be personal, and must go with the workflow.
    perform dbos._audit('update_attributes', 'workflow', array[workflow_id], jsonb_build_object(
        'keys', array(select jsonb_object_keys(v_new)), 'merge', merge
    ));
end;
$$;
comment on function dbos.update_workflow_attributes is
'Replaces the attributes of a workflow or, with `merge`, the keys that are given.';

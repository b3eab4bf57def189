-- Finding the workflow that kills its workers. sql/README.md describes the method.

create or replace function dbos._strikes_to_park()
returns integer
language sql immutable as $$
    select 5;
$$;

-- How long a worker had run one of its workflows when it was last heard from. An outage renews the
-- lease of a dead worker too.
create or replace function dbos._ms_survived(
    p_row dbos.workflow_status, p_worker dbos.worker_leases
)
returns bigint
language sql as $$
    select greatest(0, dbos._now_ms() - p_row.updated_at
        - (1000 * extract(
            epoch from clock_timestamp() - least(p_worker.renewed_at, p_worker.heard_at)
        ))::bigint);
$$;

create or replace function dbos._is_held_back(p_row dbos.workflow_status, p_suspect dbos.suspects)
returns boolean
language sql stable as $$
    select p_suspect.company is not null and not p_suspect.is_on_trial
        and p_row.status = 'PENDING' and p_row.owner_xid is null and p_row.wake_at = dbos._never();
$$;

-- A worker has died that was trying nobody, so something else kills workers. The suspects' earlier
-- deaths then say little, and small groups are joined, or they could pile up without end.
create or replace function dbos._withdraw_strikes(p_application text)
returns void
language plpgsql as $$
declare
    v_ids constant text[] := array(
        select held.workflow_uuid from dbos.suspects as held
        where held.company is not null and exists (
            select from dbos.workflow_status as workflow
            where workflow.workflow_uuid = held.workflow_uuid
                and workflow.application_name = p_application
            for no key update skip locked
        )
    );
begin
    update dbos.suspects as suspect
    set strikes = 0,
        rest_until = 0,
        company = greatest(suspect.company, ceil(cardinality(v_ids) / 4.0))
    where suspect.workflow_uuid = any(v_ids);
end;
$$;

-- Counts a death against one locked workflow of the worker.
create or replace function dbos._count_death(p_id text, p_worker dbos.worker_leases)
returns void
language plpgsql as $$
declare
    v_row dbos.workflow_status;
    v_survived_ms bigint;
    v_has_progressed boolean;
begin
    select workflow.* into v_row
    from dbos.workflow_status as workflow
    where workflow.workflow_uuid = p_id;
    v_survived_ms := dbos._ms_survived(v_row, p_worker);
    v_has_progressed := exists (
        select from dbos.operation_outputs as step
        where step.workflow_uuid = p_id and step.retention_timestamp >= v_row.updated_at
    );

    insert into dbos.suspects as suspect (workflow_uuid, deaths) values (p_id, 1)
    on conflict (workflow_uuid) do update
    set deaths = case
            when v_has_progressed and v_survived_ms > 10000 and not suspect.is_on_trial then 1
            else suspect.deaths + 1
        end,
        -- A trial must be longer than it takes to kill, and holds others up. So it takes more
        -- deaths to earn a long one.
        trial_ms = case
            when suspect.is_on_trial then greatest(suspect.trial_ms, 2 * v_survived_ms + 2000)
            when v_survived_ms <= 10000 * 4 ^ least(suspect.deaths - 1, 4)
                then 2 * v_survived_ms + 2000
            else 0
        end,
        strikes = case
            when suspect.is_on_trial and not v_has_progressed then suspect.strikes + 1
            else 0
        end;
end;
$$;

-- Parks a locked workflow that has just died in a trial of it alone, if that is once too often.
create or replace function dbos._judge_suspect(
    p_id text, p_worker dbos.worker_leases, p_was_alone boolean
)
returns void
language plpgsql as $$
declare
    v_case record;
begin
    select
        suspect.deaths, suspect.strikes, workflow.recovery_attempts - 1 as recoveries,
        (p_worker.recovery_limits ->> dbos._workflow_key(
            workflow.name, workflow.class_name, workflow.config_name
        ))::bigint as most
    into v_case
    from dbos.suspects as suspect
    inner join dbos.workflow_status as workflow on suspect.workflow_uuid = workflow.workflow_uuid
    where suspect.workflow_uuid = p_id;

    -- Once may have been the work of a newcomer beside it.
    if v_case.strikes >= dbos._strikes_to_park()
        or (p_was_alone or v_case.strikes > 1) and v_case.recoveries > v_case.most
    then
        perform dbos._park(p_id, format(
            'it kills its worker: %s in a row died while they ran it, the last with no other '
            'suspect%s', v_case.deaths,
            case when v_case.recoveries > v_case.most
                then format(', and max_recovery_attempts is %s', v_case.most)
            end
        ));
    end if;
end;
$$;

-- Frees the locked workflows of a dead worker, but holds back those that may have killed it.
create or replace function dbos._examine_death(p_worker dbos.worker_leases, p_ids text[])
returns void
language plpgsql as $$
declare
    -- A row that was busy when the others were freed is the last, and was not alone.
    v_is_alone constant boolean := not p_worker.is_examined
        and (select count(*) = 1 from dbos._owned_by(p_worker.worker_id));
    v_tried text[];
    v_blamed text[];
begin
    -- Every row is busy, so there will be another look.
    if p_ids = '{}' and exists (select from dbos._owned_by(p_worker.worker_id)) then
        return;
    end if;

    v_tried := array(
        select suspect.workflow_uuid from dbos.suspects as suspect
        where suspect.workflow_uuid = any(p_ids) and suspect.is_on_trial
    );
    if v_tried = '{}' and not p_worker.is_examined then
        perform dbos._withdraw_strikes(p_worker.application_name);
    end if;
    update dbos.worker_leases as worker set is_examined = true
    where worker.worker_id = p_worker.worker_id;

    perform dbos._count_death(id, p_worker) from unnest(p_ids) as id;
    -- If all those on trial got further, the killer may well be another.
    perform from dbos.suspects as suspect
    where suspect.workflow_uuid = any(v_tried) and suspect.strikes > 0;
    v_blamed := case when found then v_tried else array(
        select suspect.workflow_uuid from dbos.suspects as suspect
        where suspect.workflow_uuid = any(p_ids) and suspect.deaths > 1 and suspect.trial_ms > 0
    ) end;

    -- A limit of 0 asks that a workflow never be recovered, whoever is to blame.
    update dbos.workflow_status as workflow
    set excused_attempts = least(coalesce(workflow.excused_attempts, 0) + 1, 100)
    where workflow.workflow_uuid = any(p_ids) and not v_is_alone
        and v_tried <> array[workflow.workflow_uuid]
        and p_worker.recovery_limits
            ->> dbos._workflow_key(workflow.name, workflow.class_name, workflow.config_name) <> '0';

    update dbos.suspects as suspect
    set company = ceil(cardinality(v_blamed) / 8.0),
        is_on_trial = false,
        strikes = case when cardinality(v_tried) = 1 then suspect.strikes else 0 end,
        -- If workers die during a rest too, something else is killing them.
        rest_until = case
            when suspect.strikes > 0 and cardinality(v_tried) = 1
                then dbos._now_ms() + suspect.trial_ms
            else 0
        end
    where suspect.workflow_uuid = any(v_blamed);

    perform dbos._disown(v_blamed, true, dbos._never());
    perform dbos._disown(array(select unnest(p_ids) except select unnest(v_blamed)), true);
    if cardinality(v_tried) = 1 then
        perform dbos._judge_suspect(v_tried[1], p_worker, v_is_alone);
    end if;
end;
$$;

-- Forgets the suspects that have left a worker alive, and frees those that one has outlived.
-- Locks: those workflows, skipping the busy ones.
create or replace function dbos._clear_suspects(p_worker dbos.worker_leases)
returns void
language plpgsql as $$
begin
    delete from dbos.suspects as suspect
    where exists (
        select from dbos.workflow_status as workflow
        where workflow.workflow_uuid = suspect.workflow_uuid and (
            workflow.status <> 'PENDING'
            or exists (
                select from dbos.waits as wait where wait.workflow_uuid = suspect.workflow_uuid
            )
        )
        for no key update skip locked
    );

    update dbos.suspects as suspect set is_on_trial = false, company = null, strikes = 0
    where suspect.is_on_trial and exists (
        select from dbos.workflow_status as workflow
        where workflow.workflow_uuid = suspect.workflow_uuid
            and starts_with(workflow.owner_xid, p_worker.worker_id || ':')
            and dbos._ms_survived(workflow, p_worker) >= suspect.trial_ms
        for no key update skip locked
    );
end;
$$;

create or replace function dbos._could_claim(
    p_worker dbos.worker_leases, p_row dbos.workflow_status, p_is_latest boolean
)
returns boolean
language sql stable as $$
    select
        dbos._suits(
            p_row, p_worker, p_worker.sync_workflows || p_worker.async_workflows, p_is_latest
        )
        and (
            p_worker.queue_names is null
            or dbos._waking_queue(p_row.queue_name)
                = any(p_worker.queue_names || dbos._internal_queue())
        );
$$;

-- Workflows with the same answer wait for the same room in a worker.
create or replace function dbos._room_needed(p_row dbos.workflow_status)
returns text
language sql immutable as $$
    select dbos._waking_queue(p_row.queue_name) || E'\x1f' || p_row.name;
$$;

-- Lets more of an application's suspects be claimed, as those on trial are cleared.
-- Locks: the application's turn, which is only tried, then those workflows, skipping the busy ones.
create or replace function dbos._try_suspects(p_worker dbos.worker_leases)
returns void
language plpgsql as $$
declare
    v_now constant bigint := dbos._now_ms();
    v_is_latest boolean;
    v_on_trial integer;
    v_most integer;
    v_lacking text[];
    v_group text[] := '{}';
    v_next record;
begin
    perform from dbos.suspects limit 1;
    if not found then
        return;
    end if;
    perform dbos._clear_suspects(p_worker);

    v_is_latest := dbos._is_latest(p_worker);
    if not pg_try_advisory_xact_lock(
        hashtextextended('dbos_pg trial ' || p_worker.application_name, 0)
    ) then
        return;
    end if;

    -- A trial that has found no room for its whole length holds up only those that need the same.
    select
        count(*) filter (where trial.lacks is null),
        min(case when suspect.is_on_trial then suspect.company else 0 end)
            filter (where trial.lacks is null),
        array_agg(trial.lacks) filter (where trial.lacks is not null)
    into v_on_trial, v_most, v_lacking
    from dbos.suspects as suspect
    cross join lateral (
        select case
            when suspect.is_on_trial and workflow.owner_xid is null
                and workflow.updated_at + suspect.trial_ms < v_now
            then dbos._room_needed(workflow)
        end
        from dbos.workflow_status as workflow
        where workflow.workflow_uuid = suspect.workflow_uuid
            and workflow.application_name = p_worker.application_name
            and (
                workflow.owner_xid is not null or dbos._could_claim(p_worker, workflow, v_is_latest)
            )
        -- Keeps the planner from starting with the workflows.
        offset 0
    ) as trial (lacks)
    where suspect.is_on_trial or suspect.rest_until > v_now;
    if v_on_trial >= v_most then
        return;
    end if;

    -- The least suspect go first, so that the innocent wait least.
    for v_next in
        select suspect.workflow_uuid as id, suspect.company
        from dbos.suspects as suspect
        where suspect.company is not null
        order by suspect.company desc, suspect.strikes, suspect.deaths, suspect.workflow_uuid
    loop
        exit when v_on_trial + cardinality(v_group) >= least(v_most, v_next.company);
        v_group := v_group || array(
            select workflow.workflow_uuid
            from dbos.workflow_status as workflow
            inner join dbos.suspects as suspect on workflow.workflow_uuid = suspect.workflow_uuid
            where workflow.workflow_uuid = v_next.id and dbos._is_held_back(workflow, suspect)
                and dbos._could_claim(p_worker, workflow, v_is_latest)
                and coalesce(dbos._room_needed(workflow) <> all(v_lacking), true)
            for no key update skip locked
        );
    end loop;

    update dbos.suspects as suspect set is_on_trial = true
    where suspect.workflow_uuid = any(v_group);
    perform dbos._disown(v_group, false);
end;
$$;

-- What explain_workflow and dbos.problems say of a workflow that is held back as a suspect.

create or replace function dbos._explain_suspicion(p_row dbos.workflow_status)
returns table (reason text, detail text, hint text)
language sql stable as $$
    select
        'suspect',
        format(
            '%s workers in a row have died while they ran it. It waits to be tried %s, to find '
            'out which workflow kills them.', suspect.deaths,
            case suspect.company
                when 1 then 'on its own'
                else format('in a group of %s', suspect.company)
            end
        ),
        null
    from dbos.suspects as suspect
    where suspect.workflow_uuid = p_row.workflow_uuid and dbos._is_held_back(p_row, suspect);
$$;

create or replace function dbos._suspect_problems()
returns table (problem text, subject text, workflows bigint, detail text, hint text)
language sql stable as $$
    select distinct on (workflow.application_name)
        why.reason, workflow.workflow_uuid, count(*) over (partition by workflow.application_name),
        why.detail, why.hint
    from dbos.suspects as suspect
    inner join dbos.workflow_status as workflow on suspect.workflow_uuid = workflow.workflow_uuid
    cross join lateral dbos._explain_suspicion(workflow) as why
    order by workflow.application_name, suspect.deaths desc, workflow.workflow_uuid;
$$;

create or replace view dbos.problems as
select
    found.problem,
    found.subject,
    found.workflows,
    found.detail,
    found.hint
from dbos._workflow_problems() as found
union all
select
    found.problem,
    found.subject,
    found.workflows,
    found.detail,
    found.hint
from dbos._slot_problems() as found
union all
select
    found.problem,
    found.subject,
    found.workflows,
    found.detail,
    found.hint
from dbos._long_wait_problems() as found
union all
select
    found.problem,
    found.subject,
    found.workflows,
    found.detail,
    found.hint
from dbos._message_problems() as found
union all
select
    found.problem,
    found.subject,
    found.workflows,
    found.detail,
    found.hint
from dbos._history_problems() as found
union all
select
    'schedule_error' as problem,
    stored.schedule_name as subject,
    null as workflows,
    'The schedule cannot fire: ' || stored.error as detail,
    dbos._call_hint('update_schedule', stored.schedule_name, ', cron => ''...''') as hint
from dbos.workflow_schedules as stored
where stored.error is not null and stored.status = 'ACTIVE'
union all
select
    found.problem,
    found.subject,
    found.workflows,
    found.detail,
    found.hint
from dbos._schedule_problems() as found
union all
select
    found.problem,
    found.subject,
    found.workflows,
    found.detail,
    found.hint
from dbos._overlap_problems() as found
union all
select
    found.problem,
    found.subject,
    found.workflows,
    found.detail,
    found.hint
from dbos._vacuum_problems() as found
union all
select
    found.problem,
    found.subject,
    found.workflows,
    found.detail,
    found.hint
from dbos._index_problems() as found;
comment on view dbos.problems is
'All that needs a person. Workflows with one problem share a row, whose subject is one of them.';

comment on column dbos.problems.problem is
'A stable word. For workflows, most are a reason of dbos.explain_workflow.';
comment on column dbos.problems.subject is
'A workflow id, schedule name, process id, prepared transaction, replication slot or index.';
comment on column dbos.problems.workflows is 'How many workflows share the problem.';
comment on column dbos.problems.detail is 'The problem in plain words.';
comment on column dbos.problems.hint is 'What would help the subject. Fill in any ''...'' first.';

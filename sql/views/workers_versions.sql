-- Reads only unfinished rows, through their partial indexes.
create or replace view dbos.versions as
with unfinished as (
    select
        workflow.application_version as version,
        max(workflow.application_name) as application,
        count(*) as workflows
    from dbos.workflow_status as workflow
    where
        (workflow.status in ('ENQUEUED', 'PENDING') or workflow.status = 'DELAYED')
        and workflow.application_version is not null
    group by workflow.application_version
)

select
    coalesce(known.version_name, unfinished.version) as name,
    coalesce(known.application_name, unfinished.application) as application,
    dbos._to_timestamp(known.created_at) as first_launched_at,
    coalesce(known.version_name = dbos._latest_version(known.application_name), false) as is_latest,
    (
        select count(*) from dbos.workers as worker
        where worker.is_alive and worker.version = known.version_name
    ) as live_workers,
    coalesce(unfinished.workflows, 0) as unfinished
from dbos.application_versions as known
full join unfinished on known.version_name = unfinished.version;
comment on view dbos.versions is
'Code versions. One with unfinished workflows and no live worker has stranded them.';

comment on column dbos.versions.name is 'The version.';
comment on column dbos.versions.application is 'Its application.';
comment on column dbos.versions.first_launched_at is 'Null if only workflows name it.';
comment on column dbos.versions.is_latest is 'Whether workflows with no version go to it.';
comment on column dbos.versions.live_workers is 'The dbos_pg workers that run it.';
comment on column dbos.versions.unfinished is 'The unfinished workflows that need it.';

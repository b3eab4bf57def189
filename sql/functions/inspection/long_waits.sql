-- Workflows that a worker could run, but that have stood in line for a quarter of an hour. A row's
-- wait starts again when it is released, resumed or retried.
create or replace function dbos._long_wait_problems()
returns table (problem text, subject text, workflows bigint, detail text, hint text)
language sql set jit = off as $$
    with grouped as materialized (
        select
            -- Arrays compare by element, so this is the time and the id of the oldest.
            min(array[lpad(waiting.since::text, 19, '0'), waiting.id] collate "C") as oldest,
            count(*) as size
        from dbos.workflow_status as workflow
        cross join lateral (
            select
                workflow.workflow_uuid,
                greatest(workflow.created_at, workflow.updated_at, workflow.delay_until_epoch_ms)
        ) as waiting (id, since)
        where workflow.status = 'ENQUEUED' and waiting.since < (select dbos._now_ms()) - 900000
        group by
            workflow.queue_name, workflow.name, workflow.class_name, workflow.config_name,
            workflow.application_name, workflow.application_version,
            workflow.queue_partition_key is null, workflow.log_format
    )

    select
        'long_wait', workflow.workflow_uuid, grouped.size,
        format(
            'The oldest has waited %s. %s',
            dbos._say_span(grouped.oldest[1]::bigint, dbos._now_ms()), why.detail
        ),
        why.hint
    from grouped
    inner join dbos.workflow_status as workflow
        on grouped.oldest[2] collate "default" = workflow.workflow_uuid
    cross join lateral (
        select * from dbos._explain_limits(workflow)
        union all
        select * from dbos._explain_turn(workflow, dbos._now_ms())
        limit 1
    ) as why
    -- Those have rows of their own.
    where not exists (select from dbos._explain_routing(workflow))
        and not exists (select from dbos._explain_slot_deadlock(workflow));
$$;

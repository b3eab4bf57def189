-- From a request to the row that it asks for. sql/README.md lists the keys of a request.

-- Refuses options that contradict each other.
create or replace function dbos._check_options(p_request jsonb)
returns void
language plpgsql as $$
declare
    v_option text;
begin
    if p_request ->> 'queue_name' is null then
        foreach v_option in array array['priority', 'delay_ms', 'partition_key', 'deduplication_id']
        loop
            if p_request ->> v_option is not null then
                perform dbos._refuse(replace(v_option, '_ms', '') || ' needs a queue');
            end if;
        end loop;
    end if;

    if p_request ->> 'deduplication_id' is not null and p_request ->> 'partition_key' is not null
    then
        perform dbos._refuse('deduplication_id cannot be combined with a partition_key');
    end if;

    if dbos._joins_holder(p_request) and p_request ->> 'deduplication_id' is null then
        perform dbos._refuse('duplication_policy return_existing needs a deduplication_id');
    end if;
end;
$$;

-- Adds what most requests do without. Raises: 22023.
create or replace function dbos._with_options(p_row dbos.workflow_status, p_request jsonb)
returns dbos.workflow_status
language plpgsql as $$
declare
    v_now constant bigint := p_row.created_at;
begin
    if p_row.is_debounced then
        p_request := dbos._debounce_options(p_request);
        p_row.queue_name := p_request ->> 'queue_name';
        p_row.debounce_deadline_epoch_ms :=
            dbos._after(v_now, (p_request ->> 'max_wait_ms')::numeric::bigint);
    end if;

    p_row.class_name := dbos._checked_label('class_name', p_request ->> 'class_name');
    p_row.config_name := dbos._checked_label('config_name', p_request ->> 'config_name');
    p_row.queue_partition_key := dbos._checked_name('partition_key', p_request ->> 'partition_key');
    p_row.deduplication_id :=
        dbos._checked_id('deduplication_id', p_request ->> 'deduplication_id');
    p_row.priority :=
        coalesce(dbos._checked_count('priority', (p_request ->> 'priority')::numeric), 0);
    p_row.workflow_timeout_ms :=
        dbos._checked_duration('timeout', (p_request ->> 'timeout_ms')::numeric);
    p_row.workflow_deadline_epoch_ms := (p_request ->> 'deadline_at')::bigint;
    p_row.delay_until_epoch_ms := coalesce(
        (p_request ->> 'delay_until')::bigint,
        dbos._after(v_now, dbos._checked_duration('delay', (p_request ->> 'delay_ms')::numeric))
    );
    p_row.attributes := dbos._checked_attributes(p_request -> 'attributes');
    p_row.authenticated_user := p_request ->> 'authenticated_user';
    p_row.authenticated_roles := dbos._checked_roles(p_request ->> 'authenticated_roles');
    perform dbos._check_options(p_request);
    return p_row;
end;
$$;

-- The application that a queued row belongs to. Warns if, as things stand, nobody would run it.
create or replace function dbos._route(p_row dbos.workflow_status)
returns text
language plpgsql as $$
declare
    v_application text := p_row.application_name;
    v_serving text[];
    v_queue record;
begin
    v_serving := nullif(array(
        select known.application_name
        from dbos.workflow_types as known
        where known.name = p_row.name
            and known.class_name = coalesce(p_row.class_name, '')
            and known.config_name = coalesce(p_row.config_name, '')
    ), '{}');

    if p_row.queue_name <> dbos._internal_queue() then
        select queue.application_name, dbos._is_partitioned(queue) as is_partitioned into v_queue
        from dbos.queues as queue
        where queue.name = p_row.queue_name;

        if not found then
            raise warning 'queue % is not registered, so the workflow will wait',
                quote_literal(p_row.queue_name)
                using hint = 'Declare it with app.queue(), or call dbos.register_queue().';
        elsif v_queue.is_partitioned and p_row.queue_partition_key is null then
            perform dbos._refuse(format(
                'queue %L is partitioned, so it needs a partition_key', p_row.queue_name
            ));
        elsif v_queue.application_name <> v_application then
            raise warning 'queue % belongs to application %, not %, so the workflow will wait',
                quote_literal(p_row.queue_name), quote_literal(v_queue.application_name),
                quote_literal(v_application);
        end if;
        v_application := coalesce(v_application, v_queue.application_name);
    elsif v_application is null then
        -- Every application polls this queue, and an official worker claims without a look at
        -- the name.
        if v_serving is null then
            perform dbos._refuse(
                format(
                    'no worker has registered workflow %s',
                    dbos._workflow_title(p_row.name, p_row.class_name, p_row.config_name)
                ),
                'Check the spelling, start or restart its worker, '
                'or name its application or a queue.'
            );
        elsif cardinality(v_serving) > 1 then
            perform dbos._refuse(
                format(
                    'application is needed: %s applications serve workflow %s',
                    cardinality(v_serving),
                    dbos._workflow_title(p_row.name, p_row.class_name, p_row.config_name)
                ),
                'Name the application, or a queue that belongs to it.'
            );
        end if;
        v_application := v_serving[1];
    end if;

    if v_serving is null or v_application <> all(v_serving) then
        -- Official workers do not say what they serve.
        if not dbos._is_official(v_application) then
            raise warning 'no dbos_pg worker% has registered workflow %, so it will wait for one',
                coalesce(' of application ' || quote_literal(v_application), ''),
                dbos._workflow_title(p_row.name, p_row.class_name, p_row.config_name);
        end if;
    end if;
    return v_application;
end;
$$;

-- Checks a request and gives the row that it asks for, less its id. Writes nothing.
-- Raises: 22023, 42501.
create or replace function dbos._draft_workflow(p_request jsonb)
returns dbos.workflow_status
language plpgsql as $$
declare
    v_row dbos.workflow_status;
    v_now constant bigint := dbos._now_ms();
    v_plain_keys constant text[] := array[
        'workflow_name', 'application', 'version', 'queue_name', 'serialization', 'traceparent',
        'context', 'workflow_id', 'ids', 'inputs', 'many', 'direct', 'fits', 'worker_id',
        'claim_id', 'inherits_deadline'
    ];
begin
    v_row.name := dbos._required_name('workflow_name', p_request ->> 'workflow_name');
    v_row.application_name := dbos._checked_name('application', p_request ->> 'application');
    v_row.application_version := dbos._checked_name('version', p_request ->> 'version');
    v_row.queue_name := dbos._checked_name('queue_name', p_request ->> 'queue_name');
    v_row.serialization := dbos._checked_serialization(p_request ->> 'serialization');
    v_row.traceparent := dbos._traceparent(p_request);
    v_row.context := dbos._context_of(p_request);
    v_row.created_at := v_now;
    v_row.priority := 0;
    v_row.is_debounced := p_request ? 'debounce_key';

    -- Each check is prepared anew in every transaction, so a request without options skips them.
    if v_row.is_debounced or jsonb_strip_nulls(p_request - v_plain_keys) <> '{}' then
        v_row := dbos._with_options(v_row, p_request);
    end if;

    if v_row.queue_name is null and (p_request ->> 'direct')::boolean then
        v_row.status := 'PENDING';
        v_row.recovery_attempts := 1;
        v_row.wake_at := v_now;
        v_row.workflow_deadline_epoch_ms := coalesce(
            dbos._after(v_now, v_row.workflow_timeout_ms), v_row.workflow_deadline_epoch_ms
        );
    else
        v_row.status :=
            case when v_row.delay_until_epoch_ms is null then 'ENQUEUED' else 'DELAYED' end;
        v_row.recovery_attempts := 0;
        v_row.queue_name := coalesce(v_row.queue_name, dbos._internal_queue());
        v_row.application_name := dbos._route(v_row);
    end if;
    return v_row;
end;
$$;

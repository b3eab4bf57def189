-- What producers call. Each function runs in the caller's transaction.
-- Raises: 22023 for a bad argument, DB001 for another function's id, 23505 for a duplicate.

create or replace function dbos._enqueue(p_request jsonb, p_inputs text[])
returns text[]
language plpgsql as $$
declare
    v_row dbos.workflow_status := dbos._draft_workflow(p_request);
    v_ids text[] := '{}';
begin
    v_row.producer := dbos._caller();
    perform dbos._check_inputs(v_row, p_request, p_inputs);
    while cardinality(v_ids) < cardinality(p_inputs) loop
        v_ids := v_ids || dbos._new_id();
    end loop;
    return dbos._create_workflows(v_row, p_request, v_ids, p_inputs);
end;
$$;

-- The signature is the official one, so that no call is ambiguous if an official SDK replaces it.
create or replace function dbos.enqueue_workflow(
    workflow_name text,
    queue_name text,
    positional_args json[] default array[]::json[],
    named_args json default '{}',
    class_name text default null,
    config_name text default null,
    workflow_id text default null,
    app_version text default null,
    timeout_ms bigint default null,
    deadline_epoch_ms bigint default null,
    deduplication_id text default null,
    priority integer default null,
    queue_partition_key text default null,
    authenticated_user text default null,
    authenticated_roles text default null,
    delay_until_epoch_ms bigint default null,
    application_name text default null
)
returns text
language plpgsql as $$
begin
    if json_typeof(named_args) <> 'object' then
        perform dbos._refuse('named_args must be a JSON object');
    end if;

    return (dbos._enqueue(
        jsonb_build_object(
            'workflow_name', workflow_name,
            'queue_name', dbos._required('queue_name', queue_name),
            'class_name', class_name,
            'config_name', config_name,
            'workflow_id', workflow_id,
            'version', dbos._checked_name('app_version', app_version),
            'timeout_ms', dbos._checked_duration('timeout_ms', timeout_ms),
            'deadline_at', dbos._checked_duration('deadline_epoch_ms', deadline_epoch_ms),
            'deduplication_id', deduplication_id,
            'priority', nullif(priority, 0),
            'partition_key', dbos._checked_name('queue_partition_key', queue_partition_key),
            'authenticated_user', authenticated_user,
            'authenticated_roles', authenticated_roles,
            'delay_until', dbos._checked_duration('delay_until_epoch_ms', delay_until_epoch_ms),
            'application', dbos._checked_name('application_name', application_name)
        ),
        array[dbos._input('positional_args with named_args', to_json(positional_args), named_args)]
    ))[1];
end;
$$;
comment on function dbos.enqueue_workflow is
'Enqueues a workflow and returns its id. The signature that all DBOS SDKs share.';

create or replace function dbos.enqueue(
    workflow_name text,
    args json default '[]',
    queue_name text default null,
    workflow_id text default null,
    timeout interval default null,
    attributes jsonb default null,
    priority integer default null,
    delay interval default null,
    partition_key text default null,
    deduplication_id text default null,
    duplication_policy text default 'reject',
    class_name text default null,
    config_name text default null,
    application text default null,
    version text default null
)
returns text
language plpgsql as $$
begin
    return (dbos._enqueue(
        jsonb_build_object(
            'workflow_name', workflow_name,
            'queue_name', queue_name,
            'workflow_id', workflow_id,
            'timeout_ms', dbos._to_ms(timeout),
            'attributes', attributes,
            'priority', priority,
            'delay_ms', dbos._to_ms(delay),
            'partition_key', partition_key,
            'deduplication_id', deduplication_id,
            'duplication_policy', nullif(duplication_policy, 'reject'),
            'class_name', class_name,
            'config_name', config_name,
            'application', application,
            'version', version
        ),
        array[dbos._input_from_args(args)]
    ))[1];
end;
$$;
comment on function dbos.enqueue is
'Enqueues a workflow and returns its id. args is a JSON array (positional) or object (named).';

create or replace function dbos.enqueue_many(
    workflow_name text,
    args json[],
    queue_name text default null,
    timeout interval default null,
    attributes jsonb default null,
    priority integer default null,
    delay interval default null,
    partition_key text default null,
    class_name text default null,
    config_name text default null,
    application text default null,
    version text default null
)
returns setof text
language plpgsql as $$
begin
    return query select unnest(dbos._enqueue(
        jsonb_build_object(
            'many', true,
            'workflow_name', workflow_name,
            'queue_name', queue_name,
            'timeout_ms', dbos._to_ms(timeout),
            'attributes', attributes,
            'priority', priority,
            'delay_ms', dbos._to_ms(delay),
            'partition_key', partition_key,
            'class_name', class_name,
            'config_name', config_name,
            'application', application,
            'version', version
        ),
        array(select dbos._input_from_args(one.args) from unnest(args) as one (args))
    ));
end;
$$;
comment on function dbos.enqueue_many is
'Enqueues one workflow for each element of args, all or none, and returns their ids in order.';

-- For SDKs, which encode their own inputs and bring ids so that they can repeat the call.
create or replace function dbos.submit_workflows(request jsonb)
returns text[]
language plpgsql as $$
declare
    v_row dbos.workflow_status := dbos._draft_workflow(request);
begin
    v_row.producer := dbos._caller();
    perform dbos._check_inputs(v_row, request);
    return dbos._create_workflows(
        v_row,
        request,
        dbos._text_array(request -> 'ids'),
        dbos._text_array(request -> 'inputs')
    );
end;
$$;
comment on function dbos.submit_workflows is
'Creates workflows from encoded inputs and returns their ids. For SDKs; others call dbos.enqueue.';

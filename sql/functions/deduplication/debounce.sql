-- A debounced workflow is a DELAYED row that holds a deduplication id until it is released.

-- Turns the debounce keys of a request into the options that they stand for.
create or replace function dbos._debounce_options(p_request jsonb)
returns jsonb
language plpgsql as $$
declare
    v_option text;
begin
    foreach v_option in array
        array['workflow_id', 'delay_ms', 'partition_key', 'deduplication_id', 'many']
    loop
        if p_request ->> v_option is not null then
            perform dbos._refuse(replace(v_option, '_ms', '') || ' does not go with debouncing');
        end if;
    end loop;
    if dbos._joins_holder(p_request) then
        perform dbos._refuse('duplication_policy return_existing does not go with debouncing');
    end if;

    return p_request || jsonb_build_object(
        'queue_name', coalesce(p_request ->> 'queue_name', dbos._internal_queue()),
        -- Joined as a child's id is, so that a long name and a long key fit together.
        'deduplication_id', dbos._child_id(
            concat(
                (p_request ->> 'class_name') || '.', (p_request ->> 'config_name') || '.',
                p_request ->> 'workflow_name'
            ),
            dbos._required_name('key', p_request ->> 'debounce_key')
        ),
        'delay_ms', least(
            dbos._checked_duration(
                'period', dbos._required('period', (p_request ->> 'period_ms')::numeric)
            ),
            dbos._checked_duration('max_wait', (p_request ->> 'max_wait_ms')::numeric)
        )
    );
end;
$$;

-- Gives the holder a new input and a later start, and gives its id. Null if there is no holder.
-- Locks: the holder, which keeps it from being released with the old input.
create or replace function dbos._bounce(p_row dbos.workflow_status, p_input text)
returns text
language plpgsql as $$
declare
    v_id text;
begin
    update dbos.workflow_status as workflow
    set delay_until_epoch_ms =
            least(p_row.delay_until_epoch_ms, workflow.debounce_deadline_epoch_ms),
        serialization = p_row.serialization,
        context = p_row.context,
        -- With one role's attributes and another's input, it is neither's to read.
        producer = case when workflow.producer = p_row.producer then workflow.producer end,
        application_version = p_row.application_version,
        updated_at = p_row.created_at
    where workflow.queue_name = p_row.queue_name
        and workflow.deduplication_id = p_row.deduplication_id
        and dbos._can_bounce(workflow, p_row)
    returning workflow.workflow_uuid into v_id;

    if found then
        insert into dbos.workflow_input (workflow_uuid, inputs) values (v_id, p_input)
        on conflict (workflow_uuid) do update set inputs = excluded.inputs;
        -- A shorter period may have brought the start forward.
        perform dbos._wake_workers();
    end if;
    return v_id;
end;
$$;

create or replace function dbos._can_bounce(
    p_holder dbos.workflow_status, p_row dbos.workflow_status
)
returns boolean
language sql immutable as $$
    select p_row.is_debounced and p_holder.is_debounced
        and p_holder.status is not distinct from 'DELAYED'
        and coalesce(p_holder.application_name = p_row.application_name, true)
        and dbos._workflow_key(p_holder.name, p_holder.class_name, p_holder.config_name)
            = dbos._workflow_key(p_row.name, p_row.class_name, p_row.config_name);
$$;

-- Raises: 22023; 23505 if another workflow holds the deduplication id.
create or replace function dbos.debounce_workflow(
    workflow_name text,
    key text,
    period interval,
    args json default '[]',
    queue_name text default null,
    max_wait interval default null,
    timeout interval default null,
    attributes jsonb default null,
    priority integer default null,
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
            'debounce_key', key,
            'period_ms', dbos._to_ms(period),
            'max_wait_ms', dbos._to_ms(max_wait),
            'queue_name', queue_name,
            'timeout_ms', dbos._to_ms(timeout),
            'attributes', attributes,
            'priority', priority,
            'class_name', class_name,
            'config_name', config_name,
            'application', application,
            'version', version
        ),
        array[dbos._input_from_args(args)]
    ))[1];
end;
$$;
comment on function dbos.debounce_workflow is
'Runs a workflow, with the last args, once calls with this key stop for a period. Returns its id.';

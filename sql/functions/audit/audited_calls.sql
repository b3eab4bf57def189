-- Starts, sends and asks that a person makes. Those of programs are hot paths, and leave no entry.
-- A repeat leaves none either, and no entry holds a payload.

-- Safe to repeat with the same id. Raises: 22023, DB001, 23505.
create or replace function dbos.audited_enqueue(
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
    class_name text default null,
    config_name text default null,
    application text default null,
    version text default null,
    out id text,
    out outcome text
)
language plpgsql as $$
declare
    v_request constant jsonb := jsonb_build_object(
        'workflow_name', workflow_name, 'queue_name', queue_name, 'workflow_id', workflow_id,
        'timeout_ms', dbos._to_ms(timeout), 'attributes', attributes, 'priority', priority,
        'delay_ms', dbos._to_ms(delay), 'partition_key', partition_key,
        'deduplication_id', deduplication_id, 'class_name', class_name, 'config_name', config_name,
        'application', application, 'version', version
    );
    v_inputs constant text[] := array[dbos._input_from_args(args)];
    v_row dbos.workflow_status := dbos._draft_workflow(v_request);
begin
    v_row.producer := dbos._caller();
    -- The seed tells our row from one that a concurrent call made with the same id.
    v_row.seed := gen_random_uuid();
    perform dbos._check_inputs(v_row, v_request, v_inputs);
    id := (dbos._create_workflows(v_row, v_request, array[dbos._new_id()], v_inputs))[1];

    perform from dbos.workflow_status as workflow
    where workflow.workflow_uuid = id and workflow.seed = v_row.seed;
    if not found then
        outcome := 'already_exists';
        return;
    end if;

    perform dbos._audit(
        'enqueue', 'workflow', array[id],
        dbos._placement(queue_name, partition_key, version)
        || jsonb_build_object('workflow_name', workflow_name)
    );
    outcome := 'enqueued';
end;
$$;
comment on function dbos.audited_enqueue is
'Like dbos.enqueue, with an entry in the audit log: `enqueued` or `already_exists`.';

-- A workflow that has ended is sent a message, for when it runs again, but no request.
-- Safe to repeat with the same key.
-- Locks: the workflow, so that repeats take turns. Raises: 22023, DB002.
create or replace function dbos.audited_send(
    workflow_id text,
    message json,
    topic text default null,
    idempotency_key text default null,
    wants_reply boolean default false,
    out message_id text,
    out outcome text
)
language plpgsql as $$
declare
    v_key constant text := coalesce(
        dbos._checked_name('idempotency_key', idempotency_key),
        dbos._generated_key_prefix() || gen_random_uuid()
    );
    v_message constant text :=
        dbos._checked_payload('message', dbos._required('message', message::text));
    v_is_repeat boolean;
begin
    perform dbos._lock_workflow(workflow_id);
    message_id := dbos._message_id(v_key, workflow_id);
    v_is_repeat :=
        exists (select from dbos.notifications as sent where sent.message_uuid = message_id);

    if wants_reply then
        perform dbos.submit_request(workflow_id, v_message, topic, v_key);
    else
        perform dbos._send(workflow_id, v_message, topic, v_key, null);
    end if;

    if v_is_repeat then
        outcome := 'already_sent';
    elsif exists (select from dbos.notifications as sent where sent.message_uuid = message_id) then
        perform dbos._audit(
            case when wants_reply then 'ask' else 'send' end, 'workflow', array[workflow_id],
            jsonb_build_object('topic', topic, 'message_id', message_id)
        );
        outcome := 'sent';
    else
        outcome := 'already_finished';
    end if;
end;
$$;
comment on function dbos.audited_send is
'Sends or asks, with an entry in the audit log: `sent`, `already_sent` or `already_finished`.';

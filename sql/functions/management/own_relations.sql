-- A schema of another name may also hold a user's tables, which are not ours to grant or lock.

-- Every table and view of ours. The installer reads this too.
create or replace function dbos._relation_names()
returns name[]
language sql immutable as $$
    select array[
        'application_versions', 'audit_entries', 'audit_log', 'audit_retention',
        'bulk_action_items', 'bulk_actions', 'bulk_items', 'bulk_runs', 'cancelled_calls',
        'catalog', 'dbos_migrations', 'dbos_pg_migrations', 'declared_queues', 'declared_schedules',
        'event_dispatch_kv', 'failure_cause_sweep', 'failure_causes', 'forgotten_records',
        'forgotten_steps', 'fork_requests', 'issued_keys', 'last_waits', 'log_frontiers',
        'log_marks', 'long_attempts', 'notifications', 'operation_outputs', 'problems',
        'queue_stats', 'queue_turns', 'queues', 'rate_slots', 'requests', 'result_readers',
        'retention_rules', 'running_steps', 'schedule_backfills', 'schedules', 'serializations',
        'server_epoch', 'signals', 'sql_workflows', 'step_failures', 'step_intents',
        'step_progress', 'steps', 'streams', 'suspects', 'timing_coverage', 'timing_progress',
        'timing_series', 'timing_snapshots', 'timing_totals', 'uncounted_ends', 'unfinished_runs',
        'versions', 'visible_workflows', 'wait_reviews', 'waits', 'worker_leases', 'worker_roles',
        'workers', 'workflow_events', 'workflow_events_history', 'workflow_input',
        'workflow_output', 'workflow_schedules', 'workflow_status', 'workflow_types', 'workflows'
    ]::name[];
$$;

-- All in the schema of the usual name counts as ours. Capitals keep that name from changing.
create or replace function dbos._has_usual_name()
returns boolean
language sql immutable as $$
    select 'dbos' = lower('DBOS');
$$;

-- As a list for `grant` or `revoke`.
create or replace function dbos._own_relations()
returns text
language sql stable as $$
    select string_agg(own.oid::regclass::text, ', ') from pg_catalog.pg_class as own
    where own.relnamespace = 'dbos'::regnamespace and own.relkind in ('r', 'v', 'm', 'f', 'p')
        and (dbos._has_usual_name() or own.relname = any(dbos._relation_names()));
$$;

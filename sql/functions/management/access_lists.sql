-- Every public function, under the lowest level that may call it. All run with the owner's rights
-- but those for `anyone`, and `results`, which a producer has for its own workflows.
-- Signatures tell ours from a user's own of the same name. The installer reads them too.
create or replace function dbos._routine_lists()
returns table (level text, signatures text[])
language sql immutable as $$
    values
    ('anyone', array[
        'dbos.current_workflow_id()',
        'dbos.enqueue_row()',
        'dbos.find_workflows(text[])',
        'dbos.finish(jsonb)',
        'dbos.go_on(jsonb)',
        'dbos.register_sql_workflow(text, text, integer, interval, float8, interval, text)',
        'dbos.sleep(interval, jsonb)',
        'dbos.wait_for_message(text, jsonb, interval)'
    ]),
    ('producer', array[
        'dbos.debounce_workflow(text, text, interval, json, text, interval, interval, jsonb, '
        'integer, text, text, text, text)',
        'dbos.enqueue(text, json, text, text, interval, jsonb, integer, interval, text, text, '
        'text, text, text, text, text)',
        'dbos.enqueue_many(text, json[], text, interval, jsonb, integer, interval, text, text, '
        'text, text, text)',
        'dbos.enqueue_workflow(text, text, json[], json, text, text, text, text, bigint, '
        'bigint, text, integer, text, text, text, bigint, text)',
        'dbos.send_message(text, json, text, text)',
        'dbos.submit_messages(jsonb)',
        'dbos.submit_request(text, text, text, text, text)',
        'dbos.submit_workflows(jsonb)'
    ]),
    ('results', array[
        'dbos.ask_workflow(text, json, text, interval, text, text, json, json)',
        'dbos.check_conditions(jsonb)',
        'dbos.event_value(text, text)',
        'dbos.first_finished(text[])',
        'dbos.get_event(text, text)',
        'dbos.read_stream(text, text, integer)',
        'dbos.request_outcome(text, text)',
        'dbos.stream_values(text, text, integer, integer)',
        'dbos.wait_event(text, text, interval, boolean, json, text)',
        'dbos.wait_stream(text, text, integer, interval, integer, json, integer, boolean, text)',
        'dbos.wait_workflow(text, interval, text, json, json)',
        'dbos.want_wakeups(text, boolean)',
        'dbos.workflow_outcomes(text[])',
        'dbos.workflow_result(text)'
    ]),
    ('reader', array[
        'dbos.check_invariants()',
        'dbos.count_workflows(text, text, text, timestamptz, timestamptz, text, text, jsonb, '
        'text, text, text, text, text, text, boolean, text, jsonb, text, timestamptz, '
        'timestamptz, text, integer)',
        'dbos.explain_error(text, integer)',
        'dbos.explain_retry(text)',
        'dbos.explain_steps(text, integer, integer)',
        'dbos.explain_timeline(text, integer, integer, integer)',
        'dbos.explain_workflow(text)',
        'dbos.get_arguments_schema(text, text, text, text)',
        'dbos.list_activity(interval, integer)',
        'dbos.list_audit_log(text, bigint, integer)',
        'dbos.list_awaited_topics(text, integer)',
        'dbos.list_bulk_actions(bigint, bigint, integer)',
        'dbos.list_event_previews(text, text, integer, integer)',
        'dbos.list_failures(timestamptz, timestamptz, text, text, text, text, timestamptz, '
        'integer, integer)',
        'dbos.list_family(text, integer)',
        'dbos.list_forgotten_previews(text, integer, integer)',
        'dbos.list_forgotten_steps(text, boolean)',
        'dbos.list_histories(text[], text, integer)',
        'dbos.list_latest_errors(integer)',
        'dbos.list_payload_previews(text, integer)',
        'dbos.list_queue_names(text, integer)',
        'dbos.list_schedules(text)',
        'dbos.list_skipped_workflows(bigint, integer, integer)',
        'dbos.list_stream_previews(text, text, integer, integer, integer)',
        'dbos.list_streams(text, text, integer)',
        'dbos.list_timeline(text, integer, integer, integer)',
        'dbos.list_timings(interval)',
        'dbos.list_unread_messages(text, integer, integer, integer)',
        'dbos.list_unregistered_queues(text[])',
        'dbos.list_workflow_errors(text[])',
        'dbos.list_workflow_messages(text, boolean)',
        'dbos.list_workflow_steps(text, boolean)',
        'dbos.list_workflows(text, text, text, timestamptz, timestamptz, text, text, jsonb, '
        'text, text, text, timestamptz, text, boolean, integer, boolean, text, text, text, '
        'boolean, text, jsonb, text, timestamptz, timestamptz, text)',
        'dbos.preview_bulk_action(text, text[], integer)',
        'dbos.read_history(text, text, integer)',
        'dbos.read_steps(text, text, integer)',
        'dbos.state_stamp(text, text)',
        'dbos.summarize_timeline(text, integer)'
    ]),
    ('operator', array[
        'dbos.advance_bulk_action(bigint)',
        'dbos.audited_enqueue(text, json, text, text, interval, jsonb, integer, interval, text, '
        'text, text, text, text, text)',
        'dbos.audited_send(text, json, text, text, boolean)',
        'dbos.backfill_schedule(text, timestamptz, timestamptz)',
        'dbos.cancel_workflow(text, boolean)',
        'dbos.cancel_workflows(text[], boolean)',
        'dbos.create_schedule(text, text, text, text, text, text, json, boolean, text, text, '
        'text, boolean, text, boolean, text)',
        'dbos.delete_queue(text, boolean)',
        'dbos.delete_schedule(text)',
        'dbos.delete_workflow(text, boolean)',
        'dbos.delete_workflows(text[], boolean)',
        'dbos.discard_message(text, text)',
        'dbos.fork_workflow(text, integer, text, text, text, text, interval)',
        'dbos.fork_workflows(text[], integer, text, text, text, interval)',
        'dbos.lock_if_unchanged(text, text, text, boolean)',
        'dbos.move_workflows(text, text, integer)',
        'dbos.pause_queue(text)',
        'dbos.pause_schedule(text)',
        'dbos.recover_workflows(text[], text)',
        'dbos.register_queue(text, integer, integer, integer, interval, integer, integer, '
        'integer, interval, interval, text, text, text, boolean, boolean)',
        'dbos.request_cancel(text, interval, boolean)',
        'dbos.request_cancels(text[], interval, boolean)',
        'dbos.resume_queue(text)',
        'dbos.resume_schedule(text)',
        'dbos.resume_workflow(text, text, text, boolean, boolean)',
        'dbos.resume_workflows(text[], text, text, boolean, boolean)',
        'dbos.retry_now(text)',
        'dbos.retry_workflow(text, text, text, text, boolean)',
        'dbos.retry_workflows(text[], text, text, text, boolean)',
        'dbos.retry_workflows_now(text[])',
        'dbos.rewind_workflow(text, integer, text, text, text)',
        'dbos.rewind_workflows(text[], integer, text, text, text)',
        'dbos.run_bulk_action(bigint, interval, text, jsonb)',
        'dbos.set_latest_version(text)',
        'dbos.set_retention(interval, text)',
        'dbos.set_workflow_delay(text, interval, timestamptz)',
        'dbos.set_workflow_version(text, text)',
        'dbos.start_bulk_action(text, text[], interval, boolean, text, text, timestamptz, '
        'integer)',
        'dbos.stop_bulk_action(bigint)',
        'dbos.trigger_schedule(text)',
        'dbos.update_queue(text, integer, integer, integer, interval, integer, integer, '
        'integer, interval, interval, boolean)',
        'dbos.update_schedule(text, text, text, text, text, json, boolean, text)',
        'dbos.update_workflow_attributes(text, jsonb, boolean)'
    ]),
    ('simple_worker', array[
        'dbos.call_step(text, text, integer, text, json, text, interval, text)',
        'dbos.close_worker(text)',
        'dbos.fail_step(text, text, integer, text, json, integer, interval, float8, interval)',
        'dbos.finish_workflow(text, text, json, json, integer)',
        'dbos.is_drained(text)',
        'dbos.keep_alive(text, jsonb)',
        'dbos.list_sql_workflows(text)',
        'dbos.open_worker(text, json, text[], text, interval, interval)',
        'dbos.receive_step(text, text, integer, text, interval)',
        'dbos.record_step(text, text, integer, text, json)',
        'dbos.release_workflow(text, text, text, text)',
        'dbos.sleep_step(text, text, integer, interval)',
        'dbos.store_sql_workflow(text, regprocedure, integer, interval, float8, interval, text)',
        'dbos.take_workflow(text, interval, text, text, text, text, json, json, timestamptz, '
        'boolean, jsonb)',
        'dbos.take_workflows(text, integer, text, integer)',
        'dbos.unregister_sql_workflow(text, text)',
        'dbos.work(interval, text[], text)'
    ]),
    ('worker', array[
        'dbos.attach_worker(text)',
        'dbos.checkpoint_steps(jsonb)',
        'dbos.claim_workflows(text, text, integer, integer, boolean)',
        'dbos.commit_step(jsonb)',
        'dbos.continue_workflows(jsonb)',
        'dbos.fail_attempts(jsonb)',
        'dbos.finish_workflows(jsonb)',
        'dbos.fire_schedule(jsonb)',
        'dbos.fire_schedules(jsonb)',
        'dbos.heartbeat(text, jsonb, boolean)',
        'dbos.keep_house(text)',
        'dbos.link_traces(jsonb)',
        'dbos.note_attempts(jsonb)',
        'dbos.open_step(jsonb)',
        'dbos.perform_steps(jsonb)',
        'dbos.register_worker(text, text, jsonb, text, text[], text, interval, text, integer, '
        'integer)',
        'dbos.release_workflows(jsonb)',
        'dbos.retire_worker(text)',
        'dbos.start_children(jsonb)',
        'dbos.start_workflows(jsonb)',
        'dbos.suspend_workflows(jsonb)',
        'dbos.sweep_deadlines(text, integer)'
    ]),
    ('owner', array[
        'dbos.declare_serialization(text, boolean)',
        'dbos.grant_access(text, text, text)',
        'dbos.notifications_function()',
        'dbos.revoke_access(text)',
        'dbos.set_audit_retention(interval)'
    ]),
    ('trigger', array[
        'dbos._audit_queue()',
        'dbos._audit_schedule()',
        'dbos._replan_schedule()',
        'dbos._signal_change()',
        'dbos._track_run()',
        'dbos._wake_workers_for_new_rows()'
    ]);
$$;

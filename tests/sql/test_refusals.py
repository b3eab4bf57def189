"""Each refusal has a SQLSTATE, names its argument and writes nothing."""

from tests.sql.engine import call, enqueue, item, refused, stored, value, verdicts


def check(db, function, valid, cases):
    for naming, arguments in cases:
        with refused(db, naming):
            call(db, function, **valid | arguments)
    call(db, function, **valid)


def bad_text(**limits):
    return [
        (name, {name: text})
        for name, limit in limits.items()
        for text in ("", " \t", "x" * (limit + 1))
    ]


def test_enqueue(db, worker):
    cases = [
        *bad_text(workflow_id=1024, deduplication_id=1024, class_name=255, config_name=255),
        *bad_text(workflow_name=512, queue_name=512, partition_key=512),
        *bad_text(application=512, version=512),
        ("workflow_id", {"workflow_id": "é" * 513}),
        ("workflow_name", {"workflow_name": None}),
        ("args", {"args": "1"}),
        ("args", {"args": "[" * 130 + "]" * 130}),
        ("priority", {"priority": 0}),
        ("priority", {"priority": -1}),
        ("timeout", {"timeout": "-1 microsecond"}),
        ("delay", {"delay": "-1 s"}),
        ("attributes", {"attributes": "[]"}),
        ("partition_key", {"deduplication_id": "a", "partition_key": "b"}),
        ("deduplication_id", {"duplication_policy": "return_existing"}),
        ("duplication_policy", {"duplication_policy": "replace"}),
        ("priority", {"queue_name": None, "priority": 1}),
        ("delay", {"queue_name": None, "delay": "1 s"}),
        ("partition_key", {"queue_name": None, "partition_key": "a"}),
        ("deduplication_id", {"queue_name": None, "deduplication_id": "a"}),
    ]
    check(db, "enqueue", {"workflow_name": "job", "queue_name": "jobs"}, cases)


def test_enqueue_workflow(db, worker):
    cases = [
        *bad_text(app_version=512, application_name=512, queue_partition_key=512),
        ("queue_name", {"queue_name": None}),
        ("named_args", {"named_args": "[]"}),
        ("priority", {"priority": -1}),
        ("timeout_ms", {"timeout_ms": -1}),
        ("deadline_epoch_ms", {"deadline_epoch_ms": -1}),
        ("delay_until_epoch_ms", {"delay_until_epoch_ms": -1}),
        ("authenticated_roles", {"authenticated_roles": "admin"}),
        ("authenticated_roles", {"authenticated_roles": "{}"}),
    ]
    valid = {"workflow_name": "job", "queue_name": "jobs", "priority": 0}
    check(db, "enqueue_workflow", valid | {"authenticated_roles": '["admin"]'}, cases)


def test_one_bad_element_refuses_all_of_many(db, worker):
    with refused(db, "args"):
        call(db, "enqueue_many", "job", '{"[1]","2"}', "jobs")


def test_requests(db, worker):
    valid = {"workflow_name": "job", "queue_name": "jobs", "ids": ["a"], "inputs": ["{}"]}
    for naming, change in [
        ("timeout", {"timeout_ms": 2**63}),
        ("priority", {"priority": 2**31}),
        ("priority", {"priority": 1.5}),
        ("workflow_id", {"many": True, "workflow_id": "a"}),
        ("deduplication_id", {"many": True, "deduplication_id": "a"}),
        ("ids", {"ids": []}),
        ("ids", {"many": True, "inputs": ["{}", "{}"]}),
    ]:
        with refused(db, naming):
            call(db, "submit_workflows", valid | change)


def test_a_partitioned_queue_needs_a_key(db, worker):
    call(db, "update_queue", "jobs", partition_concurrency=1)
    with refused(db, "partition_key"):
        enqueue(db)
    enqueue(db, partition_key="tenant")


def test_a_payload_over_64_mib(db, worker):
    with refused(db, "args is 67"):
        db.execute("select dbos.enqueue('job', json_build_array(repeat('x', 64 << 20)), 'jobs')")


def test_values_at_the_limits_are_accepted(db, worker):
    workflow_id = enqueue(
        db,
        "x" * 1024,
        workflow_name="n" * 512,
        class_name="😀" * 255,
        config_name="😀" * 255,
        priority=2**31 - 1,
        args="[" * 129 + r'"\u0000[[["' + "]" * 129,
    )
    assert stored(db, workflow_id).status == "ENQUEUED"


def test_register_queue(db, worker):
    cases = [
        *bad_text(name=512, application=512),
        ("name", {"name": "_dbos_internal_queue"}),
        ("name 'jobs'", {"name": "jobs", "application": "bank", "polling_interval": "5 s"}),
        ("polling_interval", {"polling_interval": "0"}),
        ("on_conflict", {"on_conflict": "sometimes"}),
    ]
    check(db, "register_queue", {"name": "mail"}, cases)
    limits = [
        (prefix + naming, {prefix + name: given for name, given in arguments.items()})
        for prefix in ("", "partition_")
        for naming, arguments in [
            ("concurrency", {"concurrency": 0}),
            ("worker_concurrency", {"worker_concurrency": -1}),
            ("rate_limit", {"rate_limit": 0, "rate_period": "1 s"}),
            ("rate_period", {"rate_limit": 1, "rate_period": "0"}),
            ("rate_period", {"rate_limit": 1}),
            ("rate_limit", {"rate_period": "1 s"}),
        ]
    ]
    check(db, "register_queue", {"name": "limited"}, limits)
    check(db, "update_queue", {"name": "limited"}, limits)
    for function in ("update_queue", "pause_queue", "resume_queue", "delete_queue"):
        with refused(db, "name 'unknown'"):
            call(db, function, "unknown")


def test_debounce_workflow(db, worker):
    cases = [
        *bad_text(key=512),
        ("key", {"key": None}),
        ("period", {"period": None}),
        ("period", {"period": "-1 s"}),
        ("max_wait", {"max_wait": "-1 s"}),
    ]
    check(db, "debounce_workflow", {"workflow_name": "job", "key": "k", "period": "1 s"}, cases)


def test_register_worker(db, worker):
    cases = [
        *bad_text(worker_id=512, application=512, version=512, executor_id=512),
        ("worker_id", {"worker_id": "a:b"}),
        ("application", {"application": None, "version": "v1"}),
        ("version", {"application": "bank", "version": "shop-default"}),
        ("lease", {"lease": "0"}),
        ("queues", {"queues": "{null}"}),
        ("workflows", {"workflows": "{}"}),
        ("workflow name", {"workflows": "[{}]"}),
        ("workflows", {"workflows": [{"name": "a"}, {"name": "a", "is_async": True}]}),
        ("max_recovery_attempts", {"workflows": [{"name": "a", "max_recovery_attempts": -1}]}),
    ]
    check(
        db, "register_worker", {"worker_id": "w", "application": "shop", "workflows": "[]"}, cases
    )


def test_malformed_items(db, worker):
    run = worker.take("a")
    attempt = {"step_id": 0, "name": "step", "attempt": 1}
    for function, naming, fields in [
        ("checkpoint_steps", "step_id", {"name": "step"}),
        ("checkpoint_steps", "name", {"step_id": 0}),
        ("fail_attempts", "attempt", attempt | {"attempt": 0}),
        ("fail_attempts", "retry_in_ms", attempt | {"retry_in_ms": -1}),
        ("release_workflows", "cause", {"cause": "bored"}),
    ]:
        with refused(db, naming):
            verdicts(db, function, item(run, **fields))


def test_the_sweep(db):
    cases = [("batch_size", {"batch_size": 0}), ("application", {"application": None})]
    check(db, "sweep_deadlines", {"application": "shop"}, cases)


def test_unknown_workflows_and_workers(db):
    for unknown in ("nobody", None):
        for function in ("cancel_workflow", "resume_workflow", "workflow_result"):
            with refused(db, "workflow_id", "DB002"):
                value(db, function, unknown)
        for function in ("claim_workflows", "heartbeat", "is_drained"):
            with refused(db, "worker_id", "DB003"):
                value(db, function, unknown)

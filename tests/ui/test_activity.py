from prometheus_client.parser import text_string_to_metric_families


def test_counts_each_bucket_and_the_backlog_at_its_end(db):
    db.execute(
        """
        insert into dbos.workflow_status (workflow_uuid, status, created_at, completed_at)
        select gen_random_uuid(), status, dbos._now_ms() - born * 60000,
            dbos._now_ms() - ended * 60000
        from (
            values ('ERROR', 900, 800), ('SUCCESS', 900, 150), ('ERROR', 150, 90),
            ('MAX_RECOVERY_ATTEMPTS_EXCEEDED', 150, 30), ('CANCELLED', 90, 30),
            ('DELAYED', 90, null), ('ENQUEUED', 900, null)
        ) as past (status, born, ended)
        """
    )

    buckets = db.execute(
        "select created, succeeded, failed, cancelled, backlog"
        " from dbos.list_activity('3 hours', 3)"
    ).fetchall()

    assert buckets == [(2, 1, 0, 0, 3), (2, 0, 1, 0, 4), (0, 0, 1, 1, 2)]


def test_prometheus_reads_the_metrics(dashboard, db, enqueue):
    queue = 'say "hi"\\\n'
    for workflow_id in "abc":
        enqueue(workflow_id, queue=queue)
    db.execute("select dbos.cancel_workflow('c')")

    samples = {
        (sample.name, frozenset(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(dashboard.get("/metrics").text)
        for sample in family.samples
    }

    assert samples["dbos_workflows", frozenset({queue, "enqueued"})] == 2
    assert samples["dbos_workflows_last_minute", frozenset({"created"})] == 3
    assert samples["dbos_workflows_last_minute", frozenset({"cancelled"})] == 1
    assert samples["dbos_problems", frozenset({"unknown_queue"})] == 2

"""Versions, and which of them may overwrite a queue."""

from tests.sql.engine import Worker, call, enqueue, ids, rows


def test_the_default_version_is_shared_and_becomes_the_latest_at_each_launch(db, worker):
    assert worker.version == "shop-default"
    versioned = Worker(db, "versioned", version="v1")
    enqueue(db, "a")
    assert worker.claim() == []
    Worker(db, "redeployed")
    assert versioned.claim() == []
    assert ids(worker.claim()) == ["a"]


def test_a_workflow_stays_on_the_version_that_started_it(db, worker):
    old = Worker(db, "old", version="v1")
    old.release(old.take("started"))
    new = Worker(db, "new", version="v2")
    restarted = Worker(db, "restarted", version="v1")
    enqueue(db, "pinned", version="v1")
    enqueue(db, "free")
    assert sorted(ids(restarted.claim())) == ["pinned", "started"]
    restarted.release(restarted.take("later", version="v1"))
    assert ids(new.claim()) == ["free"]


def test_another_applications_versions_do_not_count(db, worker):
    Worker(db, "teller", "bank", version="v9")
    assert worker.take("a").workflow_id == "a"


def test_on_conflict_says_whether_a_launch_overwrites_a_queue(db):
    def interval_after(seconds, **options):
        call(
            db,
            "register_queue",
            "q",
            polling_interval=f"{seconds} s",
            application="shop",
            **options,
        )
        [(interval,)] = rows(db, "select polling_interval_sec from dbos.queues")
        return interval

    Worker(db, "old", version="v1")
    Worker(db, "new", version="v2")
    assert interval_after(1, on_conflict="never") == 1
    assert interval_after(2, on_conflict="never", version="v2") == 1
    assert interval_after(3, version="v1") == 1
    assert interval_after(4, version="v2") == 4
    assert interval_after(5, on_conflict="always", version="v1") == 5

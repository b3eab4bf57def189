import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import dbos_pg as dbos
from tests.support import wait_until
from tests.workflows.helpers import column


def test_a_client_enqueues_before_any_worker_exists(app, db, client):
    handle = client.enqueue("order", "tea", named_args={"quantity": 2}, queue="orders")
    assert handle.status().status == "ENQUEUED"
    assert column(db, "select count(*) from dbos.worker_leases") == [0]

    app.queue("orders")
    app.workflow(name="order")(lambda sku, quantity: f"{quantity} {sku}")
    with app:
        assert handle.result() == "2 tea"


def test_a_queues_name_is_all_that_a_producer_needs(app, echo, database_url, monkeypatch):
    monkeypatch.setenv("DBOS_DATABASE_URL", database_url)
    with app, dbos.Client() as client:
        for queue in ("orders", None):
            handle = client.enqueue("echo", "tea", queue=queue)
            assert (handle.result(), handle.status().application) == ("tea", "shop")
        with pytest.raises(dbos.InvalidArgument, match="application"):
            client.enqueue("unserved")


def test_a_client_cancels_and_resumes(app, echo, client):
    handle = client.enqueue("echo", "tea")
    assert client.cancel_workflow(handle.workflow_id) == "cancelled"
    with pytest.raises(dbos.WorkflowCancelled):
        handle.result()
    assert client.resume_workflow(handle.workflow_id) == "resumed"
    with app:
        assert handle.result() == "tea"


def test_an_unknown_id_is_not_found(client):
    for call in (
        client.cancel_workflow,
        client.resume_workflow,
        lambda workflow_id: client.retrieve_workflow(workflow_id).result(),
        lambda workflow_id: client.retrieve_workflow(workflow_id).status(),
    ):
        with pytest.raises(dbos.WorkflowNotFound, match="missing"):
            call("missing")


def test_none_is_not_an_id_or_a_name(app, client):
    for call in (client.cancel_workflow, client.resume_workflow, app.queue):
        with pytest.raises(dbos.InvalidArgument, match="None"):
            call(None)


def test_a_client_connects_without_blocking_the_loop(tmp_path_factory):
    # A socket's path must be short.
    directory = tmp_path_factory.mktemp("s")

    async def main():
        async def hang_up(reader, writer):
            # Only a loop that is running gets here.
            connections.append(writer)
            writer.close()

        async with await asyncio.start_unix_server(hang_up, directory / ".s.PGSQL.5432"):
            with pytest.raises(dbos.DBOSError):
                await dbos.Client(f"host={directory} port=5432").enqueue_async("echo")
            assert connections

    connections = []
    asyncio.run(main())


def test_a_client_has_awaitable_twins(app, echo, database_url):
    async def main():
        async with dbos.Client(database_url) as client:
            await client.enqueue_async("echo", "tea", queue="orders", workflow_id="a")
            assert await (await client.retrieve_workflow_async("a")).result_async() == "tea"
            delayed = await client.enqueue_async("echo", queue="orders", delay=3600)
            with pytest.raises(TimeoutError):
                await delayed.result_async(timeout=0.02)
            await delayed.cancel_async()
            assert await client.cancel_workflow_async(delayed.workflow_id) == "already_finished"
            assert await client.resume_workflow_async(delayed.workflow_id) == "resumed"

    with app:
        asyncio.run(main())


def test_a_client_in_a_workflow_is_a_plain_caller(app, db, echo, client):
    @app.workflow
    def checkout():
        return client.enqueue("echo", "tea").result()

    with app:
        assert checkout() == "tea"
    assert column(db, "select name from dbos.steps") == []


def test_a_missing_database_is_named_without_its_password(tmp_path):
    url = f"postgresql://ada:hunter2@/shop?host={tmp_path}"
    with pytest.raises(dbos.DBOSError, match="dbos-pg dev") as raised, dbos.Client(url) as client:
        client.enqueue("echo")
    assert "hunter2" not in str(raised.value)


def test_closing_a_client_ends_its_waits(database_url):
    client = dbos.Client(database_url, application="shop")
    handle = client.enqueue("unserved")
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(handle.result)
        wait_until(waiting.running)
        client.close()
        with pytest.raises(dbos.NotLaunched):
            waiting.result(30)

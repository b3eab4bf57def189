import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from asgiref.sync import async_to_sync
from django.db import IntegrityError, connection, transaction
from django.db.transaction import TransactionManagementError
from django.test import SimpleTestCase, TestCase, TransactionTestCase

import dbos_pg as dbos
from dbos_pg.contrib.django import app
from dbos_pg.contrib.django.testing import worker
from shop import workflows
from shop.models import Note
from shop.workflows import echo, note, note_async


def texts():
    return sorted(Note.objects.values_list("text", flat=True))


def inputs():
    rows = app.list_workflows(with_payloads=True, oldest_first=True)
    return [row.input["positionalArgs"] for row in rows]


class WithNoDatabase(SimpleTestCase):
    def test_nothing_reaches_a_database(self):
        start_async = async_to_sync(awaiting(note.start_async, "x"))
        for call in (lambda: note.start("x"), start_async, app.launch, app.migrate):
            with self.assertRaisesRegex(AssertionError, "not allowed"):
                call()


def awaiting(function, *args):
    async def call():
        return await function(*args)

    return call


class InOneTransaction(TestCase):
    def test_a_start_is_seen_and_managed(self):
        handle = note.options(attributes={"shop": 1}).start("tea")
        assert (handle.status().attributes, inputs()) == ({"shop": 1}, [["tea"]])
        app.send(handle.workflow_id, "hello")
        assert handle.cancel() == "cancelled"
        with self.assertRaises(dbos.WorkflowCancelled):
            handle.result()

    async def test_an_async_start_is_in_the_transaction_too(self):
        await asyncio.gather(*(note.start_async("tea") for _ in range(3)))
        assert len(await app.list_workflows_async()) == 3

    def test_a_wait_is_refused_by_name(self):
        handle = echo.start()
        id = handle.workflow_id
        for wait in (
            handle.result,
            lambda: handle.result(30),
            async_to_sync(awaiting(handle.result_async)),
            lambda: note("tea"),
            lambda: app.ask(id, "hello"),
            lambda: app.get_event(id, "stage"),
            lambda: list(app.read_stream(id, "lines")),
            lambda: dbos.join_workflows([handle]),
            lambda: dbos.select_workflow([handle]),
        ):
            with self.assertRaisesRegex(dbos.InvalidArgument, "open transaction"):
                wait()
        assert (inputs(), app.list_workflow_messages(id)) == ([[]], [])
        assert app.get_event(id, "stage", timeout=0, default="none yet") == "none yet"

    def test_a_refusal_leaves_the_transaction_usable(self):
        with self.assertRaises(dbos.WorkflowNotFound):
            app.send("nobody", "hello")
        assert texts() == []

    def test_a_broken_transaction_starts_nothing(self):
        with transaction.atomic():
            with suppress(IntegrityError):
                Note.objects.create(text=None)
            with self.assertRaises(TransactionManagementError):
                note.start("tea")

    def test_a_worker_is_refused(self):
        with self.assertRaisesRegex(dbos.InvalidArgument, "TransactionTestCase"), worker():
            pass


class WithCommits(TransactionTestCase):
    def setUp(self):
        assert app.list_workflows() == []

    def check_rollbacks(self):
        waiting = echo.start()
        with suppress(LookupError), transaction.atomic():
            note.start("rolled back")
            app.send(waiting.workflow_id, "rolled back")
            async_to_sync(awaiting(note.start_async, "rolled back"))()
            waiting.cancel()
            raise LookupError
        with transaction.atomic():
            with suppress(LookupError), transaction.atomic():
                note.start("savepoint")
                raise LookupError
            kept = note.start("committed")
            app.send(waiting.workflow_id, "committed")
        assert sorted(inputs()) == [[], ["committed"]]
        return waiting, kept

    def test_calls_roll_back_with_no_worker(self):
        waiting, kept = self.check_rollbacks()
        with self.assertRaises(TimeoutError):
            kept.result(0.05)
        with worker():
            kept.result(30)
            assert (waiting.result(30), texts()) == ("committed", ["committed"])

    def test_calls_roll_back_beside_a_worker(self):
        with worker():
            waiting, kept = self.check_rollbacks()
            kept.result(30)
            assert (waiting.result(30), texts()) == ("committed", ["committed"])
            with transaction.atomic(), self.assertRaisesRegex(dbos.InvalidArgument, "transaction"):
                echo.start().result()

    def test_calls_wait_for_a_manual_commit(self):
        transaction.set_autocommit(False)
        note.start("tea")
        transaction.rollback()
        transaction.set_autocommit(True)
        assert inputs() == []

    def test_a_step_sends_and_starts_in_its_atomic_block(self):
        with worker():
            waiting = echo.start()
            workflows.relay(waiting.workflow_id)
            assert waiting.result(30) == "committed"
        assert app.list_workflows(name="note") == []

    def test_a_transaction_step_sends_and_starts_with_its_commit(self):
        with worker() as clock:
            waiting = echo.start()
            workflows.relay_once(waiting.workflow_id)
            clock.advance(1)
            assert waiting.result(30) is False
        assert texts() == ["after the commit", "fails: False"]

    def test_the_body_may_not_query(self):
        with worker():
            for workflow in (workflows.reads_in_body, workflows.reads_in_async_body):
                with self.assertRaisesRegex(dbos.DBOSError, "body cannot use the database"):
                    workflow.start().result(30)

    def test_a_transaction_left_open_is_not_the_next_steps(self):
        with worker():
            workflows.untidy()
        assert texts() == ["committed"]

    def test_time_passes_and_comes_back(self):
        with worker() as clock:
            handle = workflows.trial.start()
            clock.advance(timedelta(days=30))
            assert handle.result(30) == "billed"
        assert note_async.start("tea").status().created_at < datetime.now(UTC) + timedelta(days=1)

    def test_a_lost_connection_is_replaced_after_the_request(self):
        with suppress(Exception), connection.connection.cursor() as cursor:
            cursor.execute("select pg_terminate_backend(pg_backend_pid())")
        with self.assertRaisesRegex(Exception, "connection"):
            note.start("lost")
        assert connection.errors_occurred
        connection.close_if_unusable_or_obsolete()
        note.start("tea")
        assert inputs() == [["tea"]]

    def test_another_database_is_refused(self):
        with self.assertRaisesRegex(dbos.InvalidArgument, "takes no database_url"):
            app.launch("dbname=other")

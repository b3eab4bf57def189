import time
from contextlib import suppress
from datetime import timedelta

from django.db import transaction
from django.tasks import signals
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.test import TestCase, TransactionTestCase, override_settings
from django.utils import timezone

import dbos_pg as dbos
from dbos_pg.contrib.django import app
from dbos_pg.contrib.django.testing import worker
from shop import tasks
from shop.models import Note


@app.workflow
def enqueues():
    result = tasks.add.enqueue(1)
    dbos.sleep(3600)
    return result.id


@app.workflow
async def enqueues_async():
    result = await tasks.add.aenqueue(1)
    await dbos.sleep_async(3600)
    return result.id


def finished(result):
    deadline = time.monotonic() + 30
    while not result.is_finished:
        assert time.monotonic() < deadline
        time.sleep(0.01)
        result.refresh()
    return result


class Enqueueing(TestCase):
    def test_a_result_reads_back_as_it_was_enqueued(self):
        task = tasks.add.using(priority=-100, run_after=timezone.now() + timedelta(hours=1))
        result = task.enqueue(1, b=2)
        read = tasks.add.get_result(result.id)
        assert (read.task, read.args, read.kwargs) == (task, [1], {"b": 2})
        assert (read.status, read.attempts, read.started_at) == ("READY", 0, None)

    async def test_async_calls(self):
        result = await tasks.add.aenqueue(1)
        assert (await tasks.add.aget_result(result.id)).args == [1]

    def test_bad_input(self):
        result = tasks.add.enqueue(1)
        for id in ("", " ", "\0", "%", 7, result.id[:8], "x" * 5000):
            with self.assertRaises(TaskResultDoesNotExist):
                tasks.add.get_result(id)
        with self.assertRaises(TaskResultMismatch):
            tasks.fail.get_result(result.id)
        with self.assertRaises(TypeError):
            tasks.add.enqueue(object())
        with self.assertRaisesRegex(InvalidTask, "by its function's name"):
            tasks.renamed.enqueue()

    def test_a_cancelled_task_has_failed(self):
        result = tasks.add.enqueue(1)
        app.cancel_workflow(result.id)
        result.refresh()
        assert result.errors[0].exception_class is dbos.WorkflowCancelled


class Running(TransactionTestCase):
    def test_results(self):
        with worker():
            result = finished(tasks.add.enqueue(1, b=2))
            assert (result.return_value, result.attempts) == ({"sum": 3}, 1)
            assert result.enqueued_at <= result.started_at <= result.finished_at
            assert finished(tasks.count_notes.enqueue()).return_value == 0
            result = finished(tasks.describe.enqueue())
            assert result.return_value == [1, result.id, "RUNNING"]
            second = tasks.add.get_result(finished(tasks.chain.enqueue()).return_value)
            assert finished(second).return_value == {"sum": 3}
            elsewhere = tasks.add.using(backend="any", queue_name="new")
            assert finished(elsewhere.enqueue(5)).return_value == {"sum": 5}

    def test_values_come_back_whole(self):
        with worker():
            for value in (None, "a\0b", 2**70, 1.0, {"b": 1, "a": [None]}, "null", "é" * 100_000):
                result = tasks.same.get_result(finished(tasks.same.enqueue(value)).id)
                assert repr((*result.args, result.return_value)) == repr((value, value))

    def test_errors(self):
        kinds = {"lookup": LookupError, "exit": SystemExit, "unserializable": TypeError}
        with worker():
            for kind, expected in kinds.items():
                result = finished(tasks.fail.enqueue(kind))
                [error] = result.errors
                assert (result.status, error.exception_class) == ("FAILED", expected)
                assert error.traceback.startswith("Traceback")
                assert app.retrieve_workflow(result.id).status().status == "ERROR"

    def test_only_a_task_is_called(self):
        result = tasks.add.enqueue(1)
        [row] = app.list_workflows(with_payloads=True)
        call = {
            **row.input["positionalArgs"][0],
            "task": "shop.tasks.unnamed",
            "arguments": "[[], {}]",
        }
        with worker(), self.assertRaisesRegex(Exception, "is not a task"):
            app.enqueue(row.name, call, queue=result.task.queue_name).result(30)

    def test_priority_and_rollback(self):
        with suppress(LookupError), transaction.atomic():
            tasks.record.enqueue("rolled back")
            raise LookupError
        results = [tasks.record.using(priority=n).enqueue(str(n)) for n in (0, -100, 100, 5)]
        with worker():
            for result in results:
                finished(result)
        assert [each.text for each in Note.objects.order_by("id")] == ["100", "5", "0", "-100"]

    def test_run_after(self):
        for use_tz in (True, False):
            with override_settings(USE_TZ=use_tz), worker() as clock:
                now = timezone.now()
                past = tasks.add.using(run_after=now - timedelta(hours=1)).enqueue(1)
                later = tasks.add.using(run_after=now + timedelta(hours=1)).enqueue(1)
                clock.advance(timedelta(minutes=50))
                later.refresh()
                assert (finished(past).status, later.status) == ("SUCCESSFUL", "READY")
                clock.advance(timedelta(minutes=11))
                assert finished(later).started_at >= now + timedelta(hours=1)

    def test_signals(self):
        heard = []

        def hear(task_result, **kwargs):
            heard.append(task_result.status)

        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(hear)
            self.addCleanup(signal.disconnect, hear)
        result = tasks.add.enqueue(1)
        with worker():
            finished(result)
        assert heard == ["READY", "RUNNING", "SUCCESSFUL"]

    def test_a_body_enqueues_once(self):
        with worker() as clock:
            handles = [enqueues.start(), enqueues_async.start()]
            clock.advance(3600)
            ids = dbos.join_workflows(handles)
        assert {row.workflow_id for row in app.list_workflows(name="django_task")} == set(ids)

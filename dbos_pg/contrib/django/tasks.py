"""A backend for Django 6's tasks. Each task is a workflow with one step."""

import json
from datetime import UTC, datetime, timedelta
from traceback import format_exception
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core import checks
from django.db import Error as DatabaseError
from django.db import transaction
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus, task_backends
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import TASK_MAX_PRIORITY, TaskError
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

import dbos_pg as dbos
from dbos_pg.contrib.django import app
from dbos_pg.contrib.django.settings import setting

_WORKFLOW_NAME = "django_task"
_UNFINISHED = {
    "ENQUEUED": TaskResultStatus.READY,
    "DELAYED": TaskResultStatus.READY,
    "PENDING": TaskResultStatus.RUNNING,
}


class TaskFailed(Exception):
    """Carries what Django keeps of a task's error."""

    class_path = traceback = ""


class DBOSBackend(BaseTaskBackend):  # type: ignore[misc]
    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def enqueue(self, task: Task, args: Any, kwargs: Any) -> TaskResult:
        workflow, call = self._prepare(task, args, kwargs)
        if not self.queues:
            app.register_queue(task.queue_name, on_conflict="never")
        if dbos.step_id() is None:
            handle = workflow.start(call)
        else:
            # A step starts workflows only in a transaction, and tasks enqueue other tasks.
            with transaction.atomic(using=setting("DATABASE")):
                handle = workflow.start(call)
        return self._enqueued(task, call, handle.workflow_id)

    async def aenqueue(self, task: Task, args: Any, kwargs: Any) -> TaskResult:
        if not _is_in_body():
            return await sync_to_async(self.enqueue)(task, args, kwargs)
        workflow, call = self._prepare(task, args, kwargs)
        if not self.queues:
            await app.register_queue_async(task.queue_name, on_conflict="never")
        return self._enqueued(task, call, (await workflow.start_async(call)).workflow_id)

    def get_result(self, result_id: str) -> TaskResult:
        row = _find(str(result_id))
        if row is None:
            raise TaskResultDoesNotExist(result_id)
        return _result_of(row)

    def check(self, **kwargs: object) -> list[Any]:
        if not setting("OPTIONS").get("serializer"):
            return []
        message = "tasks' arguments and results are stored as plain JSON, whatever the serializer."
        return [checks.Warning(message, id="dbos_pg.W001")]

    def _prepare(self, task: Task, args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.validate_task(task)
        if _task_at(task.module_path).func is not task.func:
            raise InvalidTask(f"{task.module_path} names another task")
        call = {
            "task": task.module_path,
            # As text, since a listing gives jsonb, which reorders keys.
            "arguments": json.dumps(normalize_json([args, kwargs])),
            "backend": self.alias,
            "queue_name": task.queue_name,
            "priority": int(task.priority),
            "run_after": task.run_after and task.run_after.isoformat(),
        }
        workflow = _run_task.options(
            queue=task.queue_name,
            # Django's highest runs first, and our lowest.
            priority=TASK_MAX_PRIORITY + 1 - int(task.priority),
            delay=_delay_until(task.run_after),
            timeout=None,
            attributes={"task": task.module_path},
        )
        return workflow, call

    def _enqueued(self, task: Task, call: dict[str, Any], result_id: str) -> TaskResult:
        result = _result(task, call, result_id, enqueued_at=timezone.now())
        if not (_is_in_body() and dbos.is_replaying()):
            task_enqueued.send(type(self), task_result=result)
        return result


def serve() -> None:
    """Have workers run tasks. A queue keeps the limits that it has been given."""
    app.register(_run_task)
    for backend in task_backends.all():
        if isinstance(backend, DBOSBackend):
            for name in backend.queues:
                app.queue(name, on_conflict="never")


@dbos.workflow(name=_WORKFLOW_NAME, serialization="portable_json")
def _run_task(call: dict[str, Any]) -> Any:
    """Runs one of Django's tasks."""
    return dbos.run_step(call["task"], _attempt)


def _attempt() -> Any:
    try:
        row = _find(str(dbos.workflow_id()))
        assert row is not None
        result = _result_of(row)
    except Exception as error:
        raise _failure(error) from error
    task, sender = result.task, type(result.task.get_backend())
    # A receiver's error is logged, and must not pass for the task's.
    task_started.send_robust(sender, task_result=result)
    context = [TaskContext(task_result=result)] if task.takes_context else []
    try:
        value = _as_json(task.call(*context, *result.args, **result.kwargs))
    except (Exception, SystemExit) as error:
        failure = _failure(error)
        result.errors.append(_error_of(failure))
        _finish(sender, result, TaskResultStatus.FAILED, None)
        raise failure from error
    _finish(sender, result, TaskResultStatus.SUCCESSFUL, value)
    return value


def _finish(sender: type, result: TaskResult, status: Any, value: Any) -> None:
    changes = {"status": status, "finished_at": timezone.now(), "_return_value": value}
    for name, changed in changes.items():
        object.__setattr__(result, name, changed)
    task_finished.send_robust(sender, task_result=result)


def _find(result_id: str) -> dbos.WorkflowStatus | None:
    if not result_id.strip() or "\0" in result_id:
        return None
    try:
        created_at = app.retrieve_workflow(result_id).status().created_at
    except dbos.WorkflowNotFound:
        return None
    # Only a listing has the input, and a prefix alone would read the whole table.
    rows = app.list_workflows(
        id_prefix=result_id,
        name=_WORKFLOW_NAME,
        created_after=created_at,
        created_before=created_at + timedelta(milliseconds=1),
        with_payloads=True,
    )
    return next((row for row in rows if row.workflow_id == result_id), None)


def _result_of(row: dbos.WorkflowStatus) -> TaskResult:
    [call] = row.input["positionalArgs"]
    task = _task_at(call["task"]).using(
        priority=call["priority"],
        queue_name=call["queue_name"],
        run_after=call["run_after"] and datetime.fromisoformat(call["run_after"]),
        backend=call["backend"],
    )
    status, value, errors = _outcome_of(row)
    result = _result(
        task,
        call,
        row.workflow_id,
        status=status,
        enqueued_at=_in_djangos_time(row.created_at),
        started_at=_in_djangos_time(row.started_at),
        last_attempted_at=_in_djangos_time(row.started_at),
        finished_at=_in_djangos_time(row.completed_at or (row.updated_at if errors else None)),
        errors=errors,
        worker_ids=[row.executor_id or ""] * row.attempts,
    )
    object.__setattr__(result, "_return_value", value)
    return result


def _result(task: Task, call: dict[str, Any], result_id: str, **known: Any) -> TaskResult:
    times = dict.fromkeys(("started_at", "last_attempted_at", "finished_at"))
    fields = {"status": TaskResultStatus.READY, "errors": [], "worker_ids": [], **times, **known}
    (args, kwargs), backend = json.loads(call["arguments"]), call["backend"]
    return TaskResult(task=task, id=result_id, args=args, kwargs=kwargs, backend=backend, **fields)


def _outcome_of(row: dbos.WorkflowStatus) -> tuple[Any, Any, list[TaskError]]:
    if row.status in _UNFINISHED:
        return _UNFINISHED[row.status], None, []
    try:
        value = app.retrieve_workflow(row.workflow_id).result(timeout=0)
    except TimeoutError:
        # It has just been resumed or retried.
        return TaskResultStatus.READY, None, []
    except dbos.WorkflowNotFound:
        raise TaskResultDoesNotExist(row.workflow_id) from None
    except (dbos.DatabaseUnavailable, DatabaseError):
        raise
    except Exception as error:
        failure = error if isinstance(error, TaskFailed) else _failure(error)
        return TaskResultStatus.FAILED, None, [_error_of(failure)]
    return TaskResultStatus.SUCCESSFUL, value, []


def _failure(error: BaseException) -> TaskFailed:
    path = f"{type(error).__module__}.{type(error).__qualname__}"
    failure = TaskFailed(f"{path}: {error}")
    failure.class_path, failure.traceback = path, "".join(format_exception(error))
    return failure


def _error_of(failure: TaskFailed) -> TaskError:
    return TaskError(
        exception_class_path=failure.class_path or str(failure).partition(":")[0],
        traceback=failure.traceback or str(failure),
    )


def _task_at(path: str) -> Task:
    """Only a task is ever called, whoever wrote the path."""
    try:
        found = import_string(path)
    except ImportError as error:
        raise InvalidTask(f"the task {path} cannot be imported: {error}") from error
    if not isinstance(found, Task):
        raise InvalidTask(f"{path} is not a task: a worker finds each by its function's name")
    return found


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(normalize_json(value)))


def _delay_until(run_after: datetime | None) -> timedelta | None:
    if run_after is None:
        return None
    if timezone.is_naive(run_after):
        run_after = timezone.make_aware(run_after, timezone.get_default_timezone())
    delay = run_after - datetime.now(UTC)
    return delay if delay > timedelta(0) else None


def _in_djangos_time(time: datetime | None) -> datetime | None:
    if time is None or settings.USE_TZ:
        return time
    naive: datetime = timezone.make_naive(time, timezone.get_default_timezone())
    return naive


def _is_in_body() -> bool:
    return dbos.workflow_id() is not None and dbos.step_id() is None

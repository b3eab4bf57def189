"""Those who ask for work, and remember every request that was acknowledged."""

import itertools
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psycopg
from psycopg.errors import ReadOnlySqlTransaction

import dbos_pg as dbos
from tests.chaos.long_lived_workflows import MESSAGES, SENT
from tests.chaos.workflows import APPLICATION

# Workflow and queue, to their share in a hundred.
MIX = {
    ("light", "open"): 56,
    ("steps", "open"): 3,
    ("slow", "open"): 3,
    ("payment", "open"): 2,
    ("payment_async", "open"): 2,
    ("sleeper", "open"): 2,
    ("parent", "open"): 2,
    ("conversation", "open"): 2,
    ("branches", "open"): 2,
    ("pool", "open"): 2,
    ("first_completed", "open"): 2,
    ("as_completed", "open"): 2,
    ("timeouts", "open"): 2,
    ("failing_group", "open"): 2,
    ("impatient", "open"): 2,
    ("naps", "open"): 2,
    ("started_steps", "open"): 2,
    ("limited", "narrow"): 2,
    ("limited", "keyed"): 2,
    ("light", "paced"): 2,
}
LONG_LIVED = {("dialogue", "open"): 2, ("canceller", "open"): 2}
# Limited work comes in bursts, or it would seldom reach its limit.
BURST = 12
ENQUEUE = """
    select dbos.enqueue(
        name, json_build_array(number), queue, workflow_id => id, partition_key => key
    )
    from unnest(%s::text[], %s::text[], %s::text[], %s::text[], %s::int[])
        as request (id, name, queue, key, number)
"""
# The feeder waits while this many are queued, so that a long run goes as fast as the workers can.
BACKLOG = 3000
QUEUED = "select count(*) from dbos.workflow_status where status = 'ENQUEUED'"
LETTER = "dear workflow"


class Request(NamedTuple):
    id: str
    name: str
    queue: str
    key: str | None
    number: int


class Producers:
    """A feeder that enqueues in SQL, and callers and an operator who go through the proxy."""

    enqueue, queued = ENQUEUE, QUEUED

    def __init__(self, random, url, proxied_url, directory, filler, with_long_lived):
        """`filler` is the percentage of the work that is `light` before the mix is drawn from."""
        self._random, self._url, self._proxied_url = random, url, proxied_url
        self._directory, self._filler = directory, filler
        self._mix = MIX | LONG_LIVED if with_long_lived else MIX
        self._askers = [[self._ask]] if with_long_lived else []
        self.acknowledged = []
        self.answers = {}
        self.replies = {}
        self.failures = []
        self.fed = self.retries = 0
        self._is_stopping = threading.Event()

    def start(self, per_second):
        self._threads = [
            threading.Thread(target=self._guarded, args=job, name=job[0].__name__, daemon=True)
            for job in ([self._feed, per_second], [self._call], [self._retry], *self._askers)
        ]
        for thread in self._threads:
            thread.start()

    def enqueue_killer(self):
        request = Request(f"killer.{self.fed}", "killer", "open", None, 0)
        with psycopg.connect(self._url, autocommit=True) as db:
            db.execute(ENQUEUE, [[field] for field in request])
        self.acknowledged.append(request)

    def stop(self):
        self._is_stopping.set()

    def are_done(self):
        return not any(thread.is_alive() for thread in self._threads)

    def _guarded(self, job, *args):
        try:
            job(*args)
        except Exception as error:
            self.failures.append(f"a producer got {error!r}")

    def _requests(self):
        kinds = list(self._mix)
        sizes = {kind: 1 if kind[1] == "open" else BURST for kind in kinds}
        weights = [self._mix[kind] / sizes[kind] for kind in kinds]
        weights[kinds.index(("light", "open"))] += 100 * self._filler / (100 - self._filler)
        numbers = itertools.count()
        while True:
            [(name, queue)] = self._random.choices(kinds, weights)
            for number in itertools.islice(numbers, sizes[name, queue]):
                key = f"tenant-{number % 3}" if queue == "keyed" else None
                yield Request(f"{name}.{number}", name, queue, key, number)

    def _feed(self, per_second):
        requests, started = self._requests(), time.monotonic()
        batch = []
        while batch or not self._is_stopping.is_set():
            with (
                suppress(psycopg.OperationalError, ReadOnlySqlTransaction),
                psycopg.connect(self._url, autocommit=True) as db,
            ):
                while batch or not self._is_stopping.wait(0.1):
                    [(queued,)] = db.execute(self.queued)
                    due = int((time.monotonic() - started) * per_second) - self.fed
                    due = max(min(due, BACKLOG - queued, 500), 0)
                    # A batch whose reply was lost is sent again as it was.
                    if batch := batch or list(itertools.islice(requests, due)):
                        db.execute(
                            self.enqueue, [list(column) for column in zip(*batch, strict=True)]
                        )
                        self.acknowledged += batch
                        batch, self.fed = [], self.fed + len(batch)
            time.sleep(0.05)

    def _call(self):
        with dbos.Client(self._proxied_url, APPLICATION, pool_size=2) as client:
            for number in itertools.count():
                if self._is_stopping.wait(0.2):
                    return
                id = f"call.{number}"
                handle = _retried(
                    client.enqueue, "conversation", number, 1, queue="open", workflow_id=id
                )
                self.acknowledged.append(Request(id, "conversation", "open", None, number))
                _retried(client.send, id, LETTER, "letters", idempotency_key="letter")
                self.answers[id] = _retried(handle.result)

    def _retry(self):
        with dbos.Client(self._proxied_url, APPLICATION, pool_size=1) as client:
            for number in itertools.count():
                if self._is_stopping.wait(0.2):
                    return
                id = f"declined.{number}"
                handle = _retried(client.enqueue, "declined", number, queue="open", workflow_id=id)
                self.acknowledged.append(Request(id, "declined", "open", None, number))
                with suppress(ValueError):
                    _retried(handle.result)
                    self.failures.append(f"{id} was not declined")
                (self._directory / id).touch()
                _retried(client.retry_workflows, [id])
                self.retries += 1
                self.answers[id] = _retried(handle.result)

    def _ask(self):
        with dbos.Client(self._proxied_url, APPLICATION, pool_size=1) as client:
            for number in itertools.count():
                if self._is_stopping.wait(0.2):
                    return
                id, name = f"asked.{number}", ("actor", "actor_async")[number % 2]
                _retried(client.enqueue, name, number, queue="open", workflow_id=id)
                self.acknowledged.append(Request(id, name, "open", None, number))
                replies = self.replies[id] = {}
                for message in MESSAGES:
                    if message in SENT:
                        _retried(client.send, id, message, idempotency_key=message)
                    else:
                        replies[message] = _retried(client.ask, id, message, None, None, message)
                # Generations later, its key still holds.
                first = MESSAGES[0]
                if _retried(client.ask, id, first, None, None, first) != replies[first]:
                    self.failures.append(f"{id} gave a repeated request another reply")


def _retried(call, *args, **kwargs):
    while True:
        try:
            return call(*args, **kwargs)
        except dbos.DatabaseUnavailable:
            time.sleep(0.1)

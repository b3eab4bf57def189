"""The faults. Each gives whether it struck, and only those that did are counted."""

import time
from collections import Counter

import psycopg

from tests.chaos.outages import connections_used_up, read_only
from tests.chaos.worker import LEASE
from tests.chaos.workflows import QUEUES
from tests.support.proxy import COMMIT, OWNED_WRITE

END_BACKENDS = """
    select pg_terminate_backend(pid) from pg_stat_activity
    where application_name ~ '^(dbos_pg|chaos)' and pid %% %s = 0
"""
# Not those that another awaits, or that hold a place under a limit.
CANCEL_SOME = """
    select workflow_id from dbos.cancel_workflows(array(
        select workflow_uuid from dbos.workflow_status
        where status = 'PENDING' and queue_name = 'open' and parent_workflow_id is null
            and workflow_uuid !~ '^(call|asked|killer|declined)'
        limit 50
    ))
    where outcome = 'cancelled'
"""
TRAP_SECONDS = 1
# Each killer takes several workers down, so there is one at a time, and not often.
KILLER_SECONDS = 180


class Faults:
    def __init__(self, random, server, proxy, fleet, producers):
        self._random, self._server, self._proxy, self._fleet = random, server, proxy, fleet
        self._producers, self._next_killer_at = producers, 0
        self.struck = Counter()

    def inflict(self, kinds, goes_on, interval):
        """Goes through `kinds` in shuffled rounds, and tries again those that found no target."""
        started, due = time.monotonic(), []
        next_at = started + interval / 2
        while goes_on() or self._is_untried(kinds, time.monotonic() - started):
            self._fleet.tend()
            if time.monotonic() >= next_at:
                due = due or self._random.sample(kinds, len(kinds))
                kind = due.pop(0)
                if kind == KILLER and time.monotonic() < self._next_killer_at:
                    continue
                if KINDS[kind](self):
                    self.struck[kind] += 1
                    next_at = time.monotonic() + interval
                else:
                    due.append(kind)
            time.sleep(0.05)

    def _is_untried(self, kinds, elapsed):
        """On a busy machine, a short run goes on a little so that every kind has its turn."""
        return elapsed < 90 and any(kind not in self.struck for kind in kinds)

    def kill(self):
        return self._on_a_worker(self._fleet.kill)

    def freeze(self):
        beyond_lease = self._random.uniform(1, 2.5)
        return self._on_a_worker(lambda process: self._fleet.freeze(process, beyond_lease))

    def terminate(self):
        return self._on_a_worker(self._fleet.terminate)

    def restart(self):
        self._server.restart(immediate=True)
        return True

    def end_backends(self):
        with self._connect() as db:
            return self._end_backends(db)

    def drop_commit_reply(self):
        return self._sprung(self._proxy.drop_reply(self._random.choice([COMMIT, OWNED_WRITE])))

    def stall_write(self):
        stall = self._random.choice([self._proxy.stall_request, self._proxy.stall_reply])
        return self._sprung(stall(self._random.choice([COMMIT, OWNED_WRITE, b"into payments"])))

    def stall_any(self):
        return self._proxy.stall_one(self._pick, min_age=1)

    def stall_listener(self):
        return self._proxy.stall_one(self._pick, listener=True)

    def make_read_only(self):
        with read_only(self._server.url()):
            self._outlast_the_lease()
        return True

    def cut_off(self):
        with self._proxy.unreachable():
            self._outlast_the_lease()
        return True

    def use_up_connections(self):
        with connections_used_up(self._server.url()) as (take_the_rest, db):
            self._end_backends(db)
            take_the_rest()
            self._outlast_the_lease()
        return True

    def enqueue_killer(self):
        self._producers.enqueue_killer()
        self._next_killer_at = time.monotonic() + KILLER_SECONDS
        return True

    def cancel_and_resume(self):
        with self._connect() as db:
            cancelled = [each for (each,) in db.execute(CANCEL_SOME)]
            time.sleep(self._random.uniform(0, 0.3))
            db.execute("select from dbos.resume_workflows(%s::text[])", [cancelled])
        return bool(cancelled)

    def pause_queue(self):
        with self._connect() as db:
            queue = self._random.choice(list(QUEUES))
            db.execute("select dbos.pause_queue(%s)", [queue])
            time.sleep(0.5)
            db.execute("select dbos.resume_queue(%s)", [queue])
        return True

    def _connect(self):
        return psycopg.connect(self._server.url(), autocommit=True)

    def _end_backends(self, db):
        return bool(db.execute(END_BACKENDS, [self._random.randint(1, 3)]).fetchall())

    def _outlast_the_lease(self):
        time.sleep(LEASE + self._random.uniform(0.2, 1))

    def _pick(self, candidates):
        # One draw however many there are, so that timing does not shift the seed's later choices.
        return candidates[int(self._random.random() * len(candidates))]

    def _on_a_worker(self, action):
        if serving := self._fleet.serving():
            action(self._pick(serving))
        return bool(serving)

    def _sprung(self, trap):
        trap.wait(TRAP_SECONDS)
        self._proxy.disarm()
        return trap.is_set()


KILLER = "a workflow that kills its worker"
CRASHES = {
    "kill -9": Faults.kill,
    "SIGSTOP past the lease": Faults.freeze,
    "SIGTERM": Faults.terminate,
    "immediate restart": Faults.restart,
    "terminated backends": Faults.end_backends,
    "dropped commit reply": Faults.drop_commit_reply,
    "stalled write": Faults.stall_write,
    "stalled connection": Faults.stall_any,
    "stalled listener": Faults.stall_listener,
}
OUTAGES = {
    "read-only past the lease": Faults.make_read_only,
    "unreachable past the lease": Faults.cut_off,
    "max_connections used up": Faults.use_up_connections,
    KILLER: Faults.enqueue_killer,
    "cancel and resume": Faults.cancel_and_resume,
    "paused queue": Faults.pause_queue,
}
KINDS = CRASHES | OUTAGES

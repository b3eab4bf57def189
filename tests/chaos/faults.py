"""The faults. Each gives whether it struck, and only those that did are counted."""

import time
from collections import Counter

import psycopg

from tests.support.proxy import COMMIT, OWNED_WRITE

END_BACKENDS = """
    select pg_terminate_backend(pid) from pg_stat_activity
    where application_name like 'dbos_pg%%' and pid %% %s = 0
"""
TRAP_SECONDS = 1


class Faults:
    def __init__(self, random, server, proxy, fleet):
        self._random, self._server, self._proxy, self._fleet = random, server, proxy, fleet
        self.struck = Counter()

    def inflict(self, kinds, seconds, interval):
        """Goes through `kinds` in shuffled rounds, and tries again those that found no target."""
        started, due = time.monotonic(), []
        while (elapsed := time.monotonic() - started) < seconds or self._is_untried(due, elapsed):
            self._fleet.thaw_those_due()
            if elapsed >= (self.struck.total() + 0.5) * interval:
                due = due or self._random.sample(kinds, len(kinds))
                kind = due.pop(0)
                if KINDS[kind](self):
                    self.struck[kind] += 1
                else:
                    due.append(kind)
            time.sleep(0.05)

    def _is_untried(self, due, elapsed):
        """On a busy machine, a short run goes on a little so that every kind has its turn."""
        return elapsed < 30 and any(kind not in self.struck for kind in due)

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
        with psycopg.connect(self._server.url(), autocommit=True) as db:
            return bool(db.execute(END_BACKENDS, [self._random.randint(1, 3)]).fetchall())

    def drop_commit_reply(self):
        return self._sprung(self._proxy.drop_reply(self._random.choice([COMMIT, OWNED_WRITE])))

    def stall_write(self):
        stall = self._random.choice([self._proxy.stall_request, self._proxy.stall_reply])
        return self._sprung(stall(self._random.choice([COMMIT, OWNED_WRITE, b"into payments"])))

    def stall_any(self):
        return self._proxy.stall_one(self._pick, min_age=1)

    def stall_listener(self):
        return self._proxy.stall_one(self._pick, listener=True)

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


KINDS = {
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

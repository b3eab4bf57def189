"""Enqueues the ledger's workflows, and sets what the database says beside what really ran."""

import psycopg

from tests.support import wait_until
from tests.support.awkward import as_superuser
from tests.support.ledger_workflows import QUEUE, STEPS

BOTH_KINDS = ("order", "order_async")


class Orders:
    def __init__(self, url, ledger):
        self._url = url
        self._ledger = ledger

    def query(self, sql, *parameters):
        """On a new connection, since tests here end the old ones."""
        with psycopg.connect(as_superuser(self._url), autocommit=True) as db:
            return db.execute(sql, parameters).fetchall()

    def enqueue(self, names=BOTH_KINDS):
        rows = self.query(
            "select dbos.enqueue(name, queue_name => %s, application => 'shop')"
            " from unnest(%s::text[]) as name",
            QUEUE,
            list(names),
        )
        return [workflow_id for [workflow_id] in rows]

    def distinct(self, column):
        return {value for [value] in self.query(f"select {column} from dbos.workflows")}

    def recorded_step_ids(self):
        return {step_id for [step_id] in self.query("select step_id from dbos.steps")}

    def wait_until_finished(self, status="SUCCESS"):
        wait_until(lambda: not self.distinct("status") & {"ENQUEUED", "PENDING"})
        assert self.distinct("status") == {status}

    def assert_ran(self, workflow_ids, *, reserve, charge, ship):
        """Each keyword names the workers, one letter each, that began that step, in order."""
        self.assert_no_recorded_step_ran_again()
        for workflow_id in workflow_ids:
            ran = [
                "".join(e.worker for e in self._ledger.entries(workflow_id=workflow_id, event=step))
                for step in STEPS
            ]
            assert ran == [reserve, charge, ship]

    def assert_no_recorded_step_ran_again(self):
        """A step returns its ledger entry's id, so the last entry must be the one recorded."""
        self.wait_until_finished()
        entries = self._ledger.entries()
        last = {(entry.workflow_id, entry.event): entry.id for entry in entries}
        for workflow_id, output, recorded in self.query("""
            select workflow_id, output, array(
                select step.output from dbos.steps as step
                where step.workflow_id = workflow.workflow_id order by step.step_id
            )
            from dbos.workflows as workflow
        """):
            assert output == recorded == [last[workflow_id, step] for step in STEPS]

    def wait_for_heartbeats(self, seconds, workers):
        """Wait until that many workers have each been judging the others for so long."""
        [[until]] = self.query("select now() + make_interval(secs => %s)", seconds)
        renewed = "select from dbos.worker_leases where renewed_at > %s"
        wait_until(lambda: len(self.query(renewed, until)) == workers)

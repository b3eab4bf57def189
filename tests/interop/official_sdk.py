"""The official Python SDK, as a client and as the worker of "billing".

Each line of stdin is a command and its arguments, and gets one line in reply. node/official_sdk.js
has the same commands.
"""

import json
import os
import sys
from pathlib import Path

from dbos import DBOS, DBOSClient, SetWorkflowID, WorkflowSerializationFormat

PORTABLE = WorkflowSerializationFormat.PORTABLE


@DBOS.step(name="charge")
def charge(number):
    with Path("charges").open("a") as charges:
        print(number, file=charges)
    return number


@DBOS.workflow(name="invoice", serialization_type=PORTABLE)
def invoice():
    total = charge(1) + charge(2)
    DBOS.set_event("total", total)
    DBOS.write_stream("lines", total)
    if (answer := DBOS.recv("answer", 100)) == "refuse":
        raise ValueError("the card was refused")
    return answer


@DBOS.workflow(name="reorder", serialization_type=PORTABLE)
def reorder(workflow_id):
    return DBOS.enqueue_workflow_with_options(order_options(workflow_id), "tea").get_result()


def order_options(workflow_id):
    return {
        "workflow_name": "order",
        "queue_name": "orders",
        "workflow_id": workflow_id,
        "application_name": "shop",
        "serialization_type": PORTABLE,
    }


class Commands:
    def migrate(self, url, role=None):
        DBOS.migrate(url, application_role=role)

    def launch(self, url, schema="dbos"):
        config = {"name": "billing", "system_database_url": url, "application_version": "b1"}
        DBOS(config=config | {"dbos_system_schema": schema})
        DBOS.launch()
        DBOS.register_queue("invoices", polling_interval_sec=0.1)

    def start_invoice(self, workflow_id):
        with SetWorkflowID(workflow_id):
            DBOS.start_workflow(invoice)

    def connect(self, url, schema="dbos"):
        self.client = DBOSClient(system_database_url=url, dbos_system_schema=schema)

    def enqueue(self, workflow_id, item):
        self.client.enqueue(order_options(workflow_id), item)

    def enqueue_natively(self, workflow_id, item):
        self.client.enqueue(order_options(workflow_id) | {"serialization_type": None}, item)

    def send(self, workflow_id, message, topic, key=None):
        self.client.send(workflow_id, message, topic, key, serialization_type=PORTABLE)

    def result(self, workflow_id):
        return self.client.retrieve_workflow(workflow_id).get_result(polling_interval_sec=0.05)

    def event(self, workflow_id, key):
        return self.client.get_event(workflow_id, key)

    def stream(self, workflow_id, key):
        return list(self.client.read_stream(workflow_id, key, polling_interval_sec=0.05))

    def list(self):
        return {row.workflow_id: row.status for row in self.client.list_workflows()}

    def steps(self, workflow_id):
        return [step["function_name"] for step in self.client.list_workflow_steps(workflow_id)]

    def cancel(self, workflow_id):
        self.client.cancel_workflow(workflow_id)

    def resume(self, workflow_id):
        self.client.resume_workflow(workflow_id)

    def fork(self, workflow_id, start_step):
        return self.client.fork_workflow(workflow_id, start_step).get_workflow_id()

    def delete(self, workflow_id):
        self.client.delete_workflow(workflow_id)


if __name__ == "__main__":
    commands = Commands()
    with os.fdopen(int(sys.argv[1]), "w") as replies:
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            try:
                reply = {"value": getattr(commands, name)(*arguments)}
            except Exception as error:
                reply = {"error": f"{type(error).__name__}: {error}"}
            print(json.dumps(reply), file=replies, flush=True)

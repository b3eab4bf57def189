// The official TypeScript SDK, with the commands of ../official_sdk.py.

import { appendFileSync, writeSync } from "node:fs";
import { createInterface } from "node:readline";
import { DBOS, DBOSClient } from "@dbos-inc/dbos-sdk";

const OFTEN = { pollingIntervalMs: 50 };

const charge = DBOS.registerStep(
  async (number) => {
    appendFileSync("charges", `${number}\n`);
    return number;
  },
  { name: "charge" },
);

const invoice = DBOS.registerWorkflow(
  async () => {
    const total = (await charge(1)) + (await charge(2));
    await DBOS.setEvent("total", total);
    await DBOS.writeStream("lines", total);
    const answer = await DBOS.recv("answer", 100);
    if (answer === "refuse") throw new Error("the card was refused");
    return answer;
  },
  { name: "invoice", serialization: "portable" },
);

DBOS.registerWorkflow(
  async (id) => {
    const handle = await DBOS.enqueueWorkflowWithOptionsPortable(orderOptions(id), ["tea"]);
    return handle.getResult(OFTEN);
  },
  { name: "reorder", serialization: "portable" },
);

function orderOptions(workflowID) {
  return { workflowName: "order", queueName: "orders", workflowID, applicationName: "shop" };
}

// The SDK parses URLs as the web does, so a socket's directory must stand where the host would.
const withHost = (url) =>
  url.replace(/@(\/.*)\?host=(.*)&port=(\d+)$/, (_, path, host, port) =>
    `@${encodeURIComponent(host)}:${port}${path}`);

let client;

const commands = {
  migrate: (url, applicationRole) => DBOS.migrate(withHost(url), { applicationRole }),
  async launch(url) {
    DBOS.setConfig({ name: "billing", systemDatabaseUrl: withHost(url), applicationVersion: "b1" });
    await DBOS.launch();
    await DBOS.registerQueue("invoices", { minPollingIntervalMs: 100 });
  },
  async start_invoice(workflowID) {
    await DBOS.startWorkflow(invoice, { workflowID })();
  },
  async connect(url) {
    client = await DBOSClient.create({ systemDatabaseUrl: withHost(url) });
  },
  async enqueue(id, item) {
    await client.enqueuePortable(orderOptions(id), [item]);
  },
  async enqueue_natively(id, item) {
    await client.enqueue(orderOptions(id), item);
  },
  send: (id, message, topic, key) =>
    client.send(id, message, topic, key, { serializationType: "portable" }),
  result: (id) => client.retrieveWorkflow(id).getResult(OFTEN),
  event: (id, key) => client.getEvent(id, key, OFTEN),
  async stream(id, key) {
    const values = [];
    for await (const value of client.readStream(id, key, OFTEN)) values.push(value);
    return values;
  },
  list: async () =>
    Object.fromEntries((await client.listWorkflows({})).map((row) => [row.workflowID, row.status])),
  steps: async (id) => (await client.listWorkflowSteps(id)).map((step) => step.name),
  cancel: (id) => client.cancelWorkflow(id),
  async resume(id) {
    await client.resumeWorkflow(id);
  },
  fork: (id, startStep) => client.forkWorkflow(id, startStep),
  delete: (id) => client.deleteWorkflow(id),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...args] = JSON.parse(line);
  let reply;
  try {
    reply = { value: (await commands[name](...args)) ?? null };
  } catch (error) {
    reply = { error: `${error.name}: ${error.message}` };
  }
  writeSync(Number(process.argv[2]), `${JSON.stringify(reply)}\n`);
}

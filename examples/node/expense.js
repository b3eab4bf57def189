// Files an expense with the Python app in examples/approval, approves it, and awaits the outcome.
//
//   dbos-pg worker examples.approval.app:app       (in the repository's root)
//   npm ci && node expense.js expense-7 Ada 120    (here)
//
// Both read DBOS_DATABASE_URL, which `dbos-pg dev` prints. This program's role needs only the
// level `producer`.

import pg from "pg";

const [id, employee, amount] = process.argv.slice(2);
if (amount === undefined) {
  console.error("Usage: node expense.js ID EMPLOYEE AMOUNT");
  process.exit(2);
}

const client = new pg.Client({ connectionString: process.env.DBOS_DATABASE_URL });

async function firstRow(statement, ...parameters) {
  return (await client.query(statement, parameters)).rows[0];
}

// Payloads go as JSON text: pg would make a Postgres array of an array, and not quote a string.
async function enqueue(name, args) {
  await firstRow("select dbos.enqueue($1, $2, workflow_id => $3)", name, JSON.stringify(args), id);
}

async function send(topic, message, messageId) {
  const statement = "select dbos.send_message($1, $2, $3, $4)";
  await firstRow(statement, id, JSON.stringify(message), topic, messageId);
}

// Gives null if the workflow stops without setting the event.
async function awaitEvent(key) {
  const { is_set, value, status } = await firstRow("call dbos.wait_event($1, $2, '30 s')", id, key);
  if (is_set || !["ENQUEUED", "PENDING"].includes(status)) return value;
  throw new Error(`${id} has not set ${key}. Is a worker running?`);
}

async function awaitResult() {
  const { status, output, error } = await firstRow("call dbos.wait_workflow($1, '30 s')", id);
  if (status === "SUCCESS") return output;
  throw new Error(error ? `${error.name}: ${error.message}` : `${id} is still ${status}`);
}

await client.connect();
try {
  // With these ids, running the program again repeats nothing.
  await enqueue("expense", { employee, amount: Number(amount) });
  const question = await awaitEvent("question");
  if (question !== null) {
    console.log(question);
    await send("decision", { approved: true, by: "Grace" }, `${id}-decision`);
  }
  console.log(await awaitResult());
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  await client.end();
}

// A worker on `pg` alone. docs/protocol.md describes its calls, and mailer.js uses it.

import { setTimeout as pause } from "node:timers/promises";
import pg from "pg";

const json = (value) => JSON.stringify(value ?? null);
const pack = (error) =>
  json({ name: error?.name ?? "Error", message: String(error?.message ?? error) });
const unpack = (stored) => Object.assign(new Error(stored.message), stored);

// It rejects on any failure of the database. Exit then: other workers take over at the lease's end.
export async function serve(application, workflows, { slots = 4, lease = "10 s", signal } = {}) {
  const pool = new pg.Pool({
    connectionString: process.env.DBOS_DATABASE_URL,
    max: slots + 1,
    onConnect: (client) => client.query("set default_transaction_isolation = 'read committed'"),
  });
  const rows = async (statement, ...values) => (await pool.query(statement, values)).rows;
  const open = "select dbos.open_worker($1, $2, lease => $3) as id";
  const [{ id }] = await rows(open, application, json(Object.keys(workflows)), lease);
  const running = new Map();

  async function keepAlive() {
    for (; !signal?.aborted || running.size; await pause(500)) {
      const runs = Object.fromEntries([...running].map(([token, run]) => [run.workflow_id, token]));
      const states = await rows("select * from dbos.keep_alive($1, $2)", id, runs);
      for (const { token, state } of states) {
        if (state === "lost" || state === "expired") running.get(token)?.stop.abort();
      }
    }
  }

  async function fillSlot() {
    while (!signal?.aborted) {
      const [run] = await rows("call dbos.take_workflow($1, '1 s')", id);
      if (run.workflow_id === null) continue;
      running.set(run.token, Object.assign(run, { stop: new AbortController() }));
      await execute(rows, run, workflows[run.name]).finally(() => running.delete(run.token));
    }
  }

  await Promise.all([keepAlive(), ...Array.from({ length: slots }, fillSlot)]);
  await rows("select dbos.close_worker($1)", id);
  await pool.end();
}

async function execute(rows, run, body) {
  const { signal } = run.stop;
  const recorded = new Map(run.steps.map((step) => [step.step_id, step]));
  let nextId = 0;
  let fault;

  // Once the run has left this worker, each call throws, so a body that catches does no more.
  async function call(name, ...values) {
    signal.throwIfAborted();
    const marks = values.map((_, index) => `, $${index + 3}`).join("");
    const statement = `select * from dbos.${name}($1, $2${marks})`;
    const [answer] = await rows(statement, run.workflow_id, run.token, ...values).catch((error) => {
      // Bad data, or a child that this role may not start, is the body's error.
      if (/^(22|42501)/.test(error.code)) throw error;
      if (error.code === "DB005") return leave("diverged", error.message);
      if (error.code !== "DB004") fault = error;
      return [{ is_suspended: true }];
    });
    if (answer.cancel_requested) await leave("cancelled");
    if (answer.is_suspended) run.stop.abort();
    signal.throwIfAborted();
    return answer;
  }

  async function leave(cause, reason) {
    await call("release_workflow", cause, reason);
    run.stop.abort();
    throw signal.reason;
  }

  async function step(name, work, { attempts = 1, retryInterval = "1 s" } = {}) {
    signal.throwIfAborted();
    const stepId = nextId++;
    let outcome = recorded.get(stepId);
    if (!outcome) {
      try {
        // Through JSON, so that a first run sees what a replay would.
        const key = `${run.workflow_id}:${stepId}`;
        outcome = { output: JSON.parse(json(await work({ signal, key }))) };
        await call("record_step", stepId, name, json(outcome.output));
      } catch (error) {
        await call("fail_step", stepId, name, pack(error), attempts, retryInterval);
        outcome = { error: JSON.parse(pack(error)) };
      }
    } else if (outcome.name !== name) {
      await leave("diverged", `step ${stepId} is ${name}, and was ${outcome.name}`);
    }
    if (outcome.error) throw unpack(outcome.error);
    return outcome.output;
  }

  const takeTwoIds = () => (nextId += 2) - 2;
  const context = {
    step,
    sleep: (duration) => call("sleep_step", nextId++, duration).then(() => {}),
    receive: (topic, timeout) =>
      call("receive_step", takeTwoIds(), topic, timeout).then(({ message }) => message),
    async child(name, ...args) {
      const { output, error } = await call("call_step", takeTwoIds(), name, json(args));
      if (error) throw unpack(error);
      return output;
    },
  };

  const { positionalArgs, namedArgs } = run.input ?? {};
  const args = [...(positionalArgs ?? [])];
  if (Object.keys(namedArgs ?? {}).length) args.push(namedArgs);
  try {
    if (run.cancel_requested) await leave("cancelled");
    await call("finish_workflow", json(await body(context, ...args)));
  } catch (error) {
    await call("finish_workflow", null, pack(error)).catch((refusal) => {
      if (!signal.aborted) fault = refusal;
    });
  }
  if (fault) throw fault;
}

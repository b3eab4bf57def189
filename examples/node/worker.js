// A worker on `pg` alone. docs/protocol.md describes its calls, and mailer.js uses it.

import { once } from "node:events";
import { setTimeout as pause } from "node:timers/promises";
import pg from "pg";

const json = (value) => JSON.stringify(value ?? null);
const pack = (error) =>
  json({ name: error?.name ?? "Error", message: String(error?.message ?? error) });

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
  const origins = new Map();
  let nextId = 0;
  let isInCall = false;
  let fault;

  // Once the run has left this worker no call returns, so the body can neither go on nor catch.
  const leave = () => (run.stop.abort(), new Promise(() => {}));
  const end = (...how) => call(...how).then(leave);
  const fail = (error) => end("finish_workflow", null, pack(error), origins.get(error));

  async function call(name, ...values) {
    if (signal.aborted) return leave();
    const marks = values.map((_, index) => `, $${index + 3}`).join("");
    const statement = `select * from dbos.${name}($1, $2${marks})`;
    const [answer] = await rows(statement, run.workflow_id, run.token, ...values).catch((error) => {
      if (error.code === "DB005") return end("release_workflow", "diverged", error.message);
      if (/^(22|54)/.test(error.code)) return fail(error);
      if (error.code !== "DB004") fault = error;
      return leave();
    });
    if (answer.cancel_requested) return end("release_workflow", "cancelled");
    return answer.is_suspended ? leave() : answer;
  }

  // Numbers a call of the body's. A suspension would cut off any other that was under way.
  const durable = (ids, perform) => async (...args) => {
    if (signal.aborted) return leave();
    if (isInCall) return fail(new Error("await each durable call before the next"));
    isInCall = true;
    const stepId = (nextId += ids) - ids;
    const { output, error, child_id } = await perform(stepId, ...args);
    isInCall = false;
    if (!error) return output;
    const thrown = Object.assign(new Error(error.message), error);
    origins.set(thrown, child_id ? stepId + 1 : stepId);
    throw thrown;
  };

  async function step(stepId, name, work, { attempts = 1, retryInterval = "1 s" } = {}) {
    const known = recorded.get(stepId);
    if (known?.name === name) return known;
    if (known) {
      const reason = `step ${stepId} is ${name}, and was ${known.name}`;
      return end("release_workflow", "diverged", reason);
    }
    // Through JSON, so that a first run sees what a replay would.
    try {
      const output = json(await work({ signal, key: `${run.workflow_id}:${stepId}` }));
      await call("record_step", stepId, name, output);
      return { output: JSON.parse(output) };
    } catch (error) {
      await call("fail_step", stepId, name, pack(error), attempts, retryInterval);
      return { error: JSON.parse(pack(error)) };
    }
  }

  const context = {
    step: durable(1, step),
    sleep: durable(1, (stepId, duration) => call("sleep_step", stepId, duration)),
    receive: durable(2, async (stepId, topic, timeout) => {
      return { output: (await call("receive_step", stepId, topic, timeout)).message };
    }),
    child: durable(2, (stepId, name, ...args) => call("call_step", stepId, name, json(args))),
  };

  async function play() {
    if (run.cancel_requested) return end("release_workflow", "cancelled");
    const { positionalArgs, namedArgs } = run.input ?? {};
    const args = [...(positionalArgs ?? [])];
    if (Object.keys(namedArgs ?? {}).length) args.push(namedArgs);
    const output = json(await body(context, ...args));
    if (isInCall) throw new Error("the body returned without awaiting its last call");
    return end("finish_workflow", output);
  }

  await Promise.race([once(signal, "abort"), play().catch(fail)]);
  if (fault) throw fault;
}

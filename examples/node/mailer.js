// Serves the workflow `invite`. Kill it between two mails, and the first is not sent again.
//
//   npm ci && node mailer.js
//   psql "$DBOS_DATABASE_URL" -c "select dbos.enqueue('invite', '[\"ada@example.com\"]')"

import { serve } from "./worker.js";

async function invite({ step, sleep }, address) {
  if (!address.includes("@")) throw new RangeError(`${address} is not an address`);
  await step("invitation", () => console.log(`Invited ${address}`), { attempts: 3 });
  await sleep("3 seconds");
  await step("reminder", () => console.log(`Reminded ${address}`), { attempts: 3 });
  return { mails: 2 };
}

const stopping = new AbortController();
for (const name of ["SIGINT", "SIGTERM"]) process.once(name, () => stopping.abort());
await serve("mailer", { invite }, { signal: stopping.signal });

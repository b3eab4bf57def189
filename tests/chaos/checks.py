"""The promise, as checks of the database against the ledger. Each yields its violations."""

from collections import Counter, defaultdict
from functools import cached_property
from math import inf

from psycopg.rows import namedtuple_row

from tests.chaos import workflows
from tests.chaos.long_lived_workflows import ASKED, BOOKED, MESSAGES
from tests.chaos.producers import LETTER

PARKED = "MAX_RECOVERY_ATTEMPTS_EXCEEDED"
CHILDREN = {"parent": 2, "conversation": 1, "impatient": 1, "dialogue": 1, "canceller": 1}
ENDINGS = {"killer": PARKED, "booking": "CANCELLED", "booking_async": "CANCELLED"}
WORKFLOWS = """
    select workflow_id, name, status, parent_id, started_at, output::json, error::text, reason
    from dbos.workflows
"""


class Evidence:
    def __init__(self, db, ledger, requests, answers, replies):
        self.db, self.ledger, self.requests, self.answers = db, ledger, requests, answers
        self.replies = replies
        rows = db.cursor(row_factory=namedtuple_row).execute(WORKFLOWS)
        self.rows = {row.workflow_id: row for row in rows}
        self.outputs = {id: row.output for id, row in self.rows.items() if row.status == "SUCCESS"}

    @cached_property
    def payments(self):
        paid = defaultdict(list)
        for id, nonce in self.db.execute("select workflow_id, nonce from payments"):
            paid[id].append(nonce)
        return dict(paid)

    @cached_property
    def cancels_heard(self):
        query = "select workflow_id from dbos.steps where name = 'DBOS.cancelRequested'"
        return Counter(id for (id,) in self.db.execute(query))

    @cached_property
    def bodies(self):
        """Each execution of a step's body that reached its end, by nonce: (began, ended)."""
        began = {entry.nonce: entry for entry in self.ledger if entry.event == "began"}
        return {e.nonce: (began[e.nonce], e) for e in self.ledger if e.event == "ended"}


def nothing_lost(evidence):
    children = defaultdict(list)
    for row in evidence.rows.values():
        children[row.parent_id].append(row.workflow_id)
        if row.status != ENDINGS.get(row.name, "SUCCESS"):
            yield f"{row.workflow_id} is {row.status}: {row.error or row.reason}"
    asked = {request.id for request in evidence.requests}
    yield from (f"{id} was enqueued, and is gone" for id in asked - evidence.rows.keys())
    yield from (f"{id} was never asked for" for id in set(children[None]) - asked)
    for id, output in evidence.outputs.items():
        given = [evidence.outputs.get(child) for child in sorted(children[id])]
        if len(given) != CHILDREN.get(evidence.rows[id].name, 0):
            yield f"{id} has {len(given)} children"
        elif given != output.get("children", []):
            yield f"{id} was given {output['children']}, and its children returned {given}"
    for id, answer in evidence.answers.items():
        if answer != evidence.outputs.get(id):
            yield f"the caller of {id} was given {answer}, which is not its result"


def no_recorded_step_run_again(evidence):
    return reruns(evidence.ledger)


def reruns(ledger):
    """A step is known to be recorded from the first `saw` on.

    A body that begins later is not enough to convict: its run may have been claimed earlier and
    then frozen, and is fenced at its checkpoint. It is convicted if it cannot be that: its process
    was born after the record, or its run had seen the record, or the engine accepted its result.
    """
    born, first_saw, seen_by = {}, {}, set()
    for entry in ledger:
        step = (entry.workflow_id, entry.step)
        record = first_saw.get(step)
        if entry.event == "born":
            born[entry.process] = entry.at
        elif entry.event == "saw":
            seen_by.add((entry.run, entry.step))
            if first_saw.setdefault(step, entry).nonce != entry.nonce:
                yield f"{step} was recorded twice, by {record.process} and {entry.process}"
        elif (
            entry.event == "began"
            and record
            and (born[entry.process] > record.at or (entry.run, entry.step) in seen_by)
        ):
            yield f"{step} was recorded, and {entry.process} ran it again"


def no_cancelled_step_run_again(evidence):
    """A step may begin late where it was cancelled, but not in a process that was born since."""
    born, cancelled_at = {}, {}
    for entry in evidence.ledger:
        step = (entry.workflow_id, entry.step)
        if entry.event == "born":
            born[entry.process] = entry.at
        elif entry.event == "cancelled":
            cancelled_at.setdefault(step, entry.at)
        elif entry.event == "began" and born[entry.process] > cancelled_at.get(step, inf):
            yield f"{step} was cancelled, and {entry.process} ran it again"


def results_are_what_ran(evidence):
    """A step's name is its argument, so this also finds results that reached the wrong call."""
    for entry in evidence.ledger:
        if entry.event == "saw" and (output := evidence.outputs.get(entry.workflow_id)):
            began, _ = evidence.bodies.get(entry.nonce, (None, None))
            if not began or (began.workflow_id, began.step) != (entry.workflow_id, entry.step):
                yield f"{entry.workflow_id} was given a result that {entry.step} never returned"
            elif output.get(entry.step) != entry.nonce:
                yield f"{entry.workflow_id} went on from a result of {entry.step} that did not last"


def runs_decide_alike(evidence):
    """Each run's decisions are the first so many of those that the workflow returned."""
    runs = defaultdict(list)
    for entry in evidence.ledger:
        if entry.event == "decided":
            runs[entry.workflow_id, entry.process, entry.run].append(entry.step)
    for (id, process, _), decisions in runs.items():
        if output := evidence.outputs.get(id):
            final = output["decisions"]
            if decisions != final[: len(decisions)]:
                yield f"{id} decided {decisions} on {process}, and in the end {final}"


def one_key_for_each_call(evidence):
    calls, keys = defaultdict(set), defaultdict(set)
    for entry in evidence.ledger:
        if entry.event == "began":
            calls[entry.key].add((entry.workflow_id, entry.step))
            keys[entry.workflow_id, entry.step].add(entry.key)
    yield from (
        f"{sorted(each)} shared the key {key}" for key, each in calls.items() if len(each) > 1
    )
    yield from (
        f"{call} had the keys {sorted(each)}" for call, each in keys.items() if len(each) > 1
    )


def transactions_once(evidence):
    paid = evidence.payments
    for id, output in evidence.outputs.items():
        if (committed := paid.get(id, [])) != ([output["pay"]] if "pay" in output else []):
            yield f"{id} recorded {output.get('pay')}, and committed {committed}"
    [(balance,)] = evidence.db.execute("select sum(balance) from accounts")
    if balance != len(paid):
        yield f"the accounts hold {balance} after {len(paid)} payments"


def messages_once(evidence):
    rows = evidence.db.execute("select destination_uuid from dbos.notifications")
    stored = Counter(id for (id,) in rows)
    for id, output in evidence.outputs.items():
        if evidence.rows[id].name in ("conversation", "impatient"):
            sent = ["one", "two", LETTER] if id.startswith("call.") else ["one", "two"]
            if output["heard"] != sent or stored[id] != len(sent):
                yield f"{id} was sent {sent}, heard {output['heard']}, and has {stored[id]} stored"


def generations_lose_no_message(evidence):
    for id, output in evidence.outputs.items():
        if "handled" in output and output["handled"] != list(MESSAGES):
            yield f"{id} was sent {MESSAGES}, and handled {output['handled']}"


def askers_get_their_replies(evidence):
    """A reply is the nonce of the step that handled its request."""
    heard = [(id, got, evidence.outputs.get(id, {})) for id, got in evidence.replies.items()]
    heard += [
        (id, output["replies"], output["children"][0])
        for id, output in evidence.outputs.items()
        if "replies" in output
    ]
    for id, replies, made in heard:
        if replies != {name: made.get(name) for name in ASKED}:
            yield f"in {id} the replies were {replies}, and the steps returned {made}"


def cancels_are_cleaned_up(evidence):
    """A step that so much as began may have had its effect, so the clean-up must know of it."""
    began, saw = defaultdict(set), defaultdict(dict)
    for entry in evidence.ledger:
        if entry.event == "began" and entry.step in BOOKED:
            began[entry.workflow_id].add(f"undo:{entry.step}")
        elif entry.event == "saw" and entry.step not in BOOKED:
            saw[entry.workflow_id][entry.step] = entry.nonce
    for id, row in evidence.rows.items():
        if ENDINGS.get(row.name) != "CANCELLED":
            continue
        if saw[id].keys() != began[id] | {"pay"}:
            yield f"{id} had to {sorted(began[id])} and pay, and did {sorted(saw[id])}"
        elif (refunds := evidence.payments.get(id)) != [saw[id]["pay"]]:
            yield f"{id} recorded the refund {saw[id]['pay']}, and committed {refunds}"
        if (times := evidence.cancels_heard[id]) != 1:
            yield f"{id} heard of its cancel {times} times"


def limits_held(evidence):
    """A workflow holds its slot at least from its first step's start to its recorded step's end."""
    first_began = {}
    for entry in evidence.ledger:
        if entry.event == "began":
            first_began.setdefault(entry.workflow_id, entry.at)
    spans = defaultdict(list)
    for id, name, queue, key, _ in evidence.requests:
        if name == "limited" and (output := evidence.outputs.get(id)):
            began, ended = evidence.bodies[output["only"]]
            limit = workflows.PARTITION_CONCURRENCY if key else workflows.CONCURRENCY
            spans[key or queue, limit].append((first_began[id], ended.at))
            if not key:
                place = f"{queue} on {began.process}"
                spans[place, workflows.WORKER_CONCURRENCY].append((began.at, ended.at))
    for (place, limit), held in spans.items():
        if (most := most_at_once(held)) > limit:
            yield f"{place} ran {most} at once, and its limit is {limit}"

    # Only the database knows the instant of a claim.
    paced = [evidence.rows.get(each.id) for each in evidence.requests if each.queue == "paced"]
    starts = sorted(row.started_at for row in paced if row and row.started_at)
    limit, period = workflows.RATE_LIMIT
    for first, last in zip(starts, starts[limit:], strict=False):
        if (last - first).total_seconds() < period:
            yield f"paced started {limit + 1} between {first} and {last}"


def most_at_once(spans):
    running = most = 0
    for _, change in sorted([(start, 1) for start, _ in spans] + [(end, -1) for _, end in spans]):
        running += change
        most = max(most, running)
    return most


def invariants_hold(evidence):
    return map(str, evidence.db.execute("select * from dbos.check_invariants()"))


CHECKS = (
    nothing_lost,
    no_recorded_step_run_again,
    no_cancelled_step_run_again,
    results_are_what_ran,
    runs_decide_alike,
    one_key_for_each_call,
    transactions_once,
    messages_once,
    generations_lose_no_message,
    askers_get_their_replies,
    cancels_are_cleaned_up,
    limits_held,
    invariants_hold,
)

"""A short run finds nothing, and the checker finds what it should."""

from types import SimpleNamespace

import pytest

from tests.chaos.checks import (
    askers_get_their_replies,
    cancels_are_cleaned_up,
    generations_lose_no_message,
    no_cancelled_step_run_again,
    one_key_for_each_call,
    reruns,
    runs_decide_alike,
)
from tests.chaos.faults import CRASHES
from tests.chaos.ledger import Entry
from tests.chaos.run import run_chaos

NO_FENCING = """
    create or replace function dbos._is_held(p_status text, p_owner text, p_token text)
    returns boolean language sql immutable as 'select true';

    -- A worker that learns of its own death drops its runs, which would hide the missing fence.
    -- So here every heartbeat takes the others' workflows, and nobody is told.
    create or replace function dbos._judge_workers(p_judge_id text)
    returns void language sql as $$
        select dbos._disown(
            array(
                select workflow_uuid from dbos.workflow_status
                where status = 'PENDING' and not starts_with(owner_xid, p_judge_id)
                for no key update skip locked
            ),
            false
        )
    $$
"""


def test_the_promise_holds_under_every_kind_of_crash(tmp_path):
    report = run_chaos(tmp_path, seed=1, seconds=7, workflows=700, kinds=list(CRASHES))

    assert report.violations == []
    assert report.faults.keys() == CRASHES.keys()
    assert report.finished > 500


def test_the_checker_fails_when_fencing_is_taken_out(tmp_path):
    freezes = ["SIGSTOP past the lease"]
    # Unfenced, an actor loses messages, and its asker would keep the run waiting.
    report = run_chaos(
        tmp_path,
        seed=1,
        seconds=3,
        workflows=600,
        kinds=freezes,
        with_long_lived=False,
        sabotage=NO_FENCING,
    )

    assert any("was recorded twice" in each for each in report.violations), report


@pytest.mark.parametrize(
    ("story", "is_violation"),
    [
        ("a born, a began 1, b born, b began 2, b saw 2", False),
        ("a born, b born, b began 1, b saw 1, a began 2", False),
        ("a born, b born, b began 1, b saw 1, a began 2, a saw 2", True),
        ("a born, a began 1, a saw 1, b born, b began 2", True),
        ("a born, a began 1, a saw 1, a began 2", True),
    ],
    ids=["unrecorded", "stale and fenced", "stale and accepted", "new process", "same run"],
)
def test_a_repeat_is_a_violation_only_if_the_order_of_events_proves_it(story, is_violation):
    events = [f"{each} -".split() for each in story.split(", ")]
    ledger = [
        Entry(process, at, event, "order", "charge", process, nonce)
        for at, (process, event, nonce, *_) in enumerate(events)
    ]
    assert bool(list(reruns(ledger))) == is_violation


@pytest.mark.parametrize(
    ("runs", "is_violation"),
    [("x xy xyz", False), ("y xyz", True), ("xz xyz", True), ("xyzx xyz", True)],
    ids=["prefixes", "another winner", "another order", "went further"],
)
def test_each_run_must_decide_as_the_last_did(runs, is_violation):
    ledger = [
        Entry("a", 0, "decided", "order", decision, run, "-")
        for run in runs.split()
        for decision in run
    ]
    evidence = SimpleNamespace(ledger=ledger, outputs={"order": {"decisions": list("xyz")}})
    assert bool(list(runs_decide_alike(evidence))) == is_violation


@pytest.mark.parametrize(
    ("story", "is_violation"),
    [
        ("charge 1, charge 1, refund 2", False),
        ("charge 1, refund 1", True),
        ("charge 1, charge 2", True),
    ],
    ids=["repeated", "shared", "changed"],
)
def test_calls_and_keys_must_pair_off(story, is_violation):
    calls = [each.split() for each in story.split(", ")]
    ledger = [Entry("a", 0, "began", "order", step, "a", "-", key) for step, key in calls]
    assert bool(list(one_key_for_each_call(SimpleNamespace(ledger=ledger)))) == is_violation


@pytest.mark.parametrize(
    ("story", "is_violation"),
    [
        ("a born, a cancelled, a began", False),
        ("a born, b born, b cancelled, a began", False),
        ("a born, a cancelled, b born, b began", True),
    ],
    ids=["began late", "stale", "new process"],
)
def test_a_cancelled_step_must_not_begin_in_a_later_process(story, is_violation):
    events = [each.split() for each in story.split(", ")]
    ledger = [
        Entry(process, at, event, "order", "charge", process, "-")
        for at, (process, event) in enumerate(events)
    ]
    assert bool(list(no_cancelled_step_run_again(SimpleNamespace(ledger=ledger)))) == is_violation


@pytest.mark.parametrize(
    ("handled", "is_violation"),
    [("0123456", False), ("013456", True), ("01123456", True), ("0213456", True)],
    ids=["all", "lost", "twice", "out of order"],
)
def test_an_actor_must_handle_each_message_once_and_in_order(handled, is_violation):
    evidence = SimpleNamespace(outputs={"actor": {"handled": [f"m{n}" for n in handled]}})
    assert bool(list(generations_lose_no_message(evidence))) == is_violation


@pytest.mark.parametrize("asker", ["client", "workflow"])
@pytest.mark.parametrize(
    ("got", "is_violation"),
    [("abc", False), ("bac", True), ("ab", True)],
    ids=["its own", "another's", "none"],
)
def test_a_reply_must_be_that_of_its_request(asker, got, is_violation):
    made = {"m0": "a", "m3": "b", "m6": "c"}
    replies = dict(zip(made, got, strict=False))
    evidence = SimpleNamespace(outputs={"actor": made}, replies={})
    if asker == "client":
        evidence.replies["actor"] = replies
    else:
        evidence.outputs["dialogue"] = {"replies": replies, "children": [made]}
    assert bool(list(askers_get_their_replies(evidence))) == is_violation


@pytest.mark.parametrize(
    ("story", "refunds", "times_heard", "is_violation"),
    [
        ("began car, saw car, saw undo:car, saw pay", 1, 1, False),
        ("began car, saw pay", 1, 1, True),
        ("saw undo:car, saw pay", 1, 1, True),
        ("began car, saw undo:car", 0, 1, True),
        ("saw pay", 2, 1, True),
        ("saw pay", 1, 2, True),
    ],
    ids=["whole", "cut off and left", "never done", "cut short", "paid twice", "heard twice"],
)
def test_a_clean_up_must_undo_what_began_once(story, refunds, times_heard, is_violation):
    events = [each.split() for each in story.split(", ")]
    evidence = SimpleNamespace(
        ledger=[Entry("a", 0, event, "trip", step, "a", "1") for event, step in events],
        rows={"trip": SimpleNamespace(name="booking")},
        payments={"trip": ["1"] * refunds},
        cancels_heard={"trip": times_heard},
    )
    assert bool(list(cancels_are_cleaned_up(evidence))) == is_violation

import pytest

import dbos_pg as dbos
from tests.support import wait_until


@pytest.fixture
def undone(app):
    undone = []

    @app.workflow
    def doubler():
        try:
            while request := dbos.recv_request("n", timeout=None, type=int):
                if request.value < 0:
                    request.reject(ValueError("negative"))
                else:
                    request.reply({"twice": 2 * request.value})
        except dbos.CancelRequested:
            dbos.run_step("undo", undone.append, True)
            raise

    app.launch()
    doubler.options(workflow_id="w").start()
    return undone


def test_ask_prints_the_reply_or_says_why_there_is_none(run, undone):
    assert run("workflow ask w 4 --topic n --idempotency-key k")[:2] == (0, '{"twice": 8}\n')
    repeated = run("workflow ask w 4 --topic n --idempotency-key k --json")
    assert repeated.json["reply"] == {"twice": 8}
    assert run("workflow ask w - --topic n", stdin="-1") == (1, "", "error: ValueError: negative\n")

    unheard = run("workflow ask w 1 --timeout 0s")
    assert (unheard.status, unheard.out, "the request stands" in unheard.err) == (3, "", True)
    unknown = run("workflow ask nobody 1")
    assert (unknown.status, "'nobody' does not exist" in unknown.err) == (1, True)


def test_a_cancel_with_a_grace_lets_it_clean_up(run, app, undone):
    assert "would_be_requested" in run("workflow cancel w --grace 1m --dry-run").out
    assert run("workflow ask w 1 --topic n").status == 0

    ran = run("workflow cancel --name doubler --grace 1m --json")

    assert (ran.status, ran.json) == (0, [{"workflow_id": "w", "outcome": "requested"}])
    wait_until(lambda: app.retrieve_workflow("w").status().status == "CANCELLED")
    assert undone == [True]
    assert run("workflow cancel w --grace=-1m").status == 2

import sys

from tests.support.workers import ROOT


def test_a_killed_worker_repeats_no_recorded_request(spawn):
    demo = spawn(sys.executable, "-m", "examples.agent", cwd=ROOT)
    assert demo.wait(100) == 0
    lines = [line.strip() for line in demo.output.splitlines()]
    reply = "Your teapot was lost in the post, so I have refunded 34.00."
    assert [line for line in lines if line.startswith(("The reader", "The result"))] == [
        "The reader has: ['I am sorry to say that']",
        f"The reader has: ['{reply}']",
        f"The result is: {reply}",
    ]
    assert sorted(line for line in lines if line.startswith(("A:", "B:"))) == [
        "A: look up order 17",
        "A: model request 1",
        "A: model request 2",
        "A: model request 3",
        "A: refund order 17",
        "A: track parcel 17",
        "B: model request 3",
    ]

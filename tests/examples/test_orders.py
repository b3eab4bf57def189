import re
import sys

from tests.support.workers import ROOT


def test_the_demo_finishes_every_order_after_killing_a_worker(spawn):
    demo = spawn(sys.executable, "-m", "examples.orders.demo", cwd=ROOT)

    assert demo.wait() == 0
    assert "6 of 6 orders finished, and the bank took 6 payments" in demo.output
    victim, order = re.search(r"Worker (\w) has charged for (order-\d)", demo.output).groups()
    replayed = f"{victim}, replayed +"
    assert re.search(f"{order} .* SUCCESS +{replayed}{replayed}{victim} cut short", demo.output)

import sys
from pathlib import Path

DEMO = Path(__file__).parents[3] / "examples" / "django" / "demo.py"


def test_a_killed_worker_leaves_one_invoice(spawn):
    demo = spawn(sys.executable, DEMO)
    assert demo.wait(100) == 0
    assert demo.output.splitlines()[3:] == [
        "3. manage.py dbos worker, with a courier that does not answer",
        "   wrote invoice 1",
        "   calling the courier",
        "   kill -9",
        "4. manage.py dbos worker, again",
        "   calling the courier",
        "Invoices: 1. Shipped: True.",
    ]

import re
import sys
import uuid

import httpx

from tests.support import wait_until
from tests.support.workers import ROOT

UVICORN = (sys.executable, "-m", "uvicorn", "examples.fastapi.app:api", "--port", "0")
ORDER = {"reference": "A-17", "items": ["tea", "cups"]}
TEA = 'id: 0\ndata: {"packed": "tea"}\n\n'
CUPS = 'id: 1\ndata: {"packed": "cups"}\n\n'
END = "event: end\ndata: null\n\n"


def test_an_order_is_placed_once_followed_and_looked_up(database_url, db, spawn):
    server = spawn(*UVICORN, cwd=ROOT, env={"DBOS_DATABASE_URL": database_url})
    address = wait_until(lambda: re.search(r"running on (\S+)", server.log))[1]

    with httpx.Client(base_url=address, timeout=30, trust_env=False) as web:
        db.execute("select dbos.pause_queue('packing')")
        order = f"/orders/{web.post('/orders', json=ORDER).json()['id']}"
        assert web.get(order).json() == {"status": "ENQUEUED", "result": None}

        assert web.post("/orders", json=ORDER).status_code == 409
        assert db.execute("select count(*) from dbos.workflows").fetchone() == (1,)

        with web.stream("GET", f"{order}/progress") as progress:
            db.execute("select dbos.resume_queue('packing')")
            assert progress.read().decode() == TEA + CUPS + END
        assert web.get(f"{order}/progress", headers={"Last-Event-ID": "0"}).text == CUPS + END
        assert web.get(order).json() == {"status": "SUCCESS", "result": "A-17 is packed"}

        assert web.get(f"/orders/{uuid.uuid4()}").status_code == 404
        assert web.get(f"/orders/{uuid.uuid4()}/progress").status_code == 404

    server.press_ctrl_c()
    server.wait(30)
    assert "Application shutdown complete" in server.log
    assert "Traceback" not in server.log

from types import SimpleNamespace
from unittest.mock import Mock

import dbos_pg as dbos
from tests.support import wait_until


class RateLimited(Exception):
    headers = {"Retry-After": "0"}  # noqa: RUF012


def test_steps(app, open_page):
    imported = []

    def upsert(batch):
        if batch == [3] and dbos.step_status().attempt == 1:
            wait_until(lambda: "import_rows" in page.run("running_steps"))
            raise ConnectionError
        imported.extend(batch)

    page = open_page(
        "steps.md",
        read_batches=lambda path, skip: [[row] for row in (1, 2, 3)[skip:]],
        upsert=upsert,
        RateLimited=RateLimited,
        api=SimpleNamespace(get=Mock(side_effect=[RateLimited(), "page"])),
        bank=SimpleNamespace(transfer=Mock(side_effect=SystemExit)),
        reconcile=dbos.step(name="reconcile")(lambda amount: "reconciled"),
    )
    for name in ("import_rows", "fetch_page", "wire"):
        page.run(f"def {name}(")

    @app.workflow
    def job():
        return page.names["import_rows"]("rows.csv"), page.names["fetch_page"]("/1")

    app.launch()
    assert (job.start().result(60), imported) == ([3, "page"], [1, 2, 3])
    assert page.names["pay_out"].start(5).result(30) == "reconciled"

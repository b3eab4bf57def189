"""Changed code parks what the released code left waiting, before any step runs."""

from tests.releases.changing import WAITS
from tests.releases.code import CURRENT, RELEASED
from tests.releases.deployment import deployment, shut_down
from tests.support import wait_until
from tests.waiting.helpers import wait_until_suspended
from tests.workflows.helpers import PARKED


def test_a_step_is_inserted_before_each_kind_of_wait(server, tmp_path):
    cases = {
        f"{name}.{wait}": (name, wait) for name in ("approval", "approval_async") for wait in WAITS
    }
    with deployment(server, tmp_path) as site:

        def assert_all_park():
            wait_until(lambda: all(site.workflow(id).completed_at for id in cases))
            assert {id: site.workflow(id).status for id in cases} == dict.fromkeys(cases, PARKED)
            assert site.journal.read() == []

        def resume_all():
            site.db.execute("select from dbos.resume_workflows(%s)", [list(cases)])

        worker = site.launch(RELEASED)
        for id, case in cases.items():
            site.enqueue(id, *case)
        wait_until_suspended(site.db, *cases)
        shut_down(worker)

        site.journal.open_gate()
        site.launch(CURRENT)
        for id in cases:
            site.send(id)
            site.send(f"{id}-0")
        assert_all_park()
        resume_all()
        assert_all_park()

        site.journal.shut_gate()
        resume_all()
        assert {site.result(id) for id in cases} == {"CHARGE"}
        assert site.broken_invariants() == []

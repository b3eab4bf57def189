"""A renamed step keeps its records and its idempotency keys."""

from functools import partial

import pytest

import dbos_pg as dbos
from tests.replay.helpers import HOUR, result
from tests.workflows.helpers import recorded_steps


@pytest.mark.parametrize("decorator", [dbos.step, dbos.transaction])
def test_records_under_a_former_name_replay(shop, decorator):
    ran = []

    def body(name, former_names=()):
        @decorator(name=name, former_names=former_names)
        def charge(*connection):
            ran.append(name)
            return name

        first = charge()
        dbos.sleep(HOUR)
        return [first, charge()]

    handle = shop.start_until_suspended(partial(body, "charge"))
    shop.deploy(handle, partial(body, "bill", "charge"))
    shop.clock.advance(2 * HOUR)

    assert result(handle) == ran == ["charge", "bill"]
    assert [step[1] for step in recorded_steps(shop.db, handle)] == ["charge", "DBOS.sleep", "bill"]


@pytest.mark.parametrize("again_after", ["a crash", "a retry"])
@pytest.mark.parametrize(
    "deploys",
    [["a", "a b", "b"], ["a", "a b", "a b c"], ["a b", "b"], ["b", "b a c"]],
    ids=lambda deploys: ", ".join(deploys),
)
def test_a_step_in_flight_keeps_its_key_through_renames(shop, deploys, again_after):
    keys = []

    def body():
        *former_names, name = deploys[len(keys)].split()

        @dbos.step(name=name, former_names=former_names)
        def charge():
            keys.append(dbos.idempotency_key())
            if len(keys) < len(deploys):
                raise SystemExit if again_after == "a crash" else ValueError("declined")

        charge()

    handle = shop.start(body)
    for _ in deploys[1:] if again_after == "a retry" else ():
        with pytest.raises(ValueError, match="declined"):
            result(handle)
        shop.app.retry_workflow(handle.workflow_id)
    result(handle)

    assert keys == [keys[0]] * len(deploys)


def test_a_key_that_was_never_noted_outlasts_a_rename(shop):
    keys = []

    def body():
        names = {"name": "bill", "former_names": ["charge"]} if keys else {"name": "charge"}
        dbos.step(**names)(lambda: keys.append(dbos.idempotency_key()))()

    handle = shop.start(body)
    result(handle)
    shop.db.execute("delete from dbos.issued_keys")
    shop.app.rewind_workflow(handle.workflow_id, 0)
    result(handle)

    assert keys == [keys[0]] * 2


@pytest.mark.parametrize("former_names", [["DBOS.recv"], [" "], [1], 1])
def test_bad_former_names_are_refused(former_names):
    with pytest.raises(dbos.InvalidArgument):
        dbos.step(former_names=former_names)(print)

import pytest

from dbos_pg.contrib.django import app
from dbos_pg.contrib.django.testing import worker
from shop.models import Note
from shop.workflows import note


@pytest.mark.django_db
@pytest.mark.parametrize("text", ["tea", "cups"])
def test_a_start_is_rolled_back(text):
    handle = note.start(text)
    assert [row.workflow_id for row in app.list_workflows()] == [handle.workflow_id]


@pytest.mark.django_db(transaction=True, serialized_rollback=True)
@pytest.mark.parametrize("text", ["tea", "cups"])
def test_a_worker_runs_only_this_tests_workflows(text):
    with worker():
        note(text)
    note.start("left behind")
    assert (Note.objects.get().text, len(app.list_workflows())) == (text, 2)


@pytest.mark.parametrize("call", [lambda: note.start("x"), app.launch, worker().__enter__])
def test_an_unmarked_test_reaches_no_database(call):
    with pytest.raises(RuntimeError, match="Database access not allowed"):
        call()

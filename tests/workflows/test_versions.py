import pytest

from tests.workflows.helpers import column


@pytest.fixture
def deploy(make_app):
    """Launches an app whose workflow "which" returns `label`."""

    def deploy(label, name="shop", **options):
        app = make_app(name, **options)
        which = app.workflow(name="which")(lambda: label)
        app.launch()
        return app, which

    return deploy


def test_deploys_with_no_version_share_one(deploy, db):
    for name in ("shop", "shop", "billing"):
        _, which = deploy(name, name)
        assert which.start().status().version == f"{name}-default"
    assert column(db, "select count(*) from dbos.application_versions") == [2]


def test_launching_the_default_version_makes_it_the_latest(deploy, client):
    deploy("old")[0].shutdown()
    deploy("pinned", version="v1")
    assert client.enqueue("which").result() == "pinned"
    deploy("new")
    assert client.enqueue("which").result() == "new"


def test_rows_go_to_their_version_or_else_the_latest(deploy, client):
    deploy("one", version="v1")
    deploy("two", version="v2")
    handles = [client.enqueue("which", version=version) for version in ("v1", "v2", None) * 3]
    assert [handle.result() for handle in handles] == ["one", "two", "two"] * 3


def test_a_workflow_stays_on_the_version_that_started_it(make_app, deploy, crash_once):
    old = make_app(version="v1")

    @old.workflow
    def which():
        crash_once()
        return "one"

    with old:
        deploy("two", version="v2")
        assert which() == "one"

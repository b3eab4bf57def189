import pytest

from dbos_pg import InvalidArgument
from tests.support.awkward import as_superuser
from tests.ui.helpers import TOKEN, open_dashboard, status_of

ELSEWHERE = "192.0.2.1"


def test_refuses_writes_from_other_sites(dashboard, enqueue, db):
    enqueue("w")
    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
    ):
        assert dashboard.post("/cancel?id=w", headers=headers).status_code == 403
    assert dashboard.get("/cancel?id=w").status_code == 405
    assert status_of(db, "w") == "ENQUEUED"

    dashboard.post("/cancel?id=w", headers={"Origin": "http://localhost"})
    assert status_of(db, "w") == "CANCELLED"


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("LOCALHOST:1", 200),
        ("[::1]:8432", 200),
        ("other.test", 400),
        ("localhost.other.test", 400),
        ("[", 400),
        ("", 400),
    ],
)
def test_answers_only_to_its_own_host_names(host, status):
    page = open_dashboard(None).get("/static/style.css", headers={"Host": host})

    assert page.status_code == status
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")


def test_other_machines_are_refused_unless_something_checks_them():
    assert open_dashboard(None, ELSEWHERE).get("/static/style.css").status_code == 403
    behind_login = open_dashboard(None, ELSEWHERE, authenticated_upstream=True)
    assert behind_login.get("/static/style.css").status_code == 200


def test_a_token_is_needed_on_every_request(database_url):
    dashboard = open_dashboard(database_url, ELSEWHERE, token=TOKEN, allowed_hosts=["Ops.test:80"])
    dashboard.headers["Host"] = "ops.test"

    assert dashboard.get("/metrics").status_code == 401
    assert dashboard.post("/cancel?id=w", auth=("me", "wröng")).status_code == 401
    assert dashboard.get("/", headers={"Authorization": "Basic !"}).status_code == 401
    assert dashboard.get("/queues", auth=("me", TOKEN)).status_code == 200
    dashboard.headers["Authorization"] = f"Bearer {TOKEN}"
    assert dashboard.get("/queues").status_code == 200
    assert dashboard.get("/queues", headers={"Host": "other.test"}).status_code == 400


@pytest.mark.parametrize("options", [{"token": ""}, {"token": "short"}, {"allowed_hosts": ["a.b"]}])
def test_refuses_settings_that_would_leave_it_open(options):
    with pytest.raises(InvalidArgument, match="token"):
        open_dashboard(None, **options)


def test_a_reader_may_look_but_not_act(database_url, db, enqueue):
    enqueue("w")
    role = f"reader_{db.info.dbname}"
    db.execute(f"create role {role}")
    db.execute("select dbos.grant_access(%s, 'reader')", [role])
    db.execute(f"alter database {db.info.dbname} set role = {role}")
    dashboard = open_dashboard(as_superuser(database_url))

    for path in ("/", "/workflow?id=w", "/metrics", "/schedules"):
        assert dashboard.get(path).status_code == 200
    assert dashboard.post("/cancel?id=w").status_code == 403
    db.execute(f"alter database {db.info.dbname} reset role")

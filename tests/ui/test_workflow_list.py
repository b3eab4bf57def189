import html
import re
from datetime import UTC, datetime

import pytest

from dbos_pg.ui import workflow_list
from tests.inspect.scenes import stage
from tests.sql.engine import call, enqueue, insert, value
from tests.support.awkward import as_superuser
from tests.ui.failing import become_reader, error, insert_ended, insert_failure
from tests.ui.helpers import MARKUP, listed_ids, next_page, open_dashboard


def total(page):
    return re.search(r'id="total">\s*([^<]*?)\s*<', page.text)[1]


def newer_page(client, page):
    found = re.search(r'rel="prev" href="(.*?)"', page.text)
    return found and client.get(html.unescape(found[1]))


def test_pages_both_ways_through_workflows_of_one_instant(dashboard, db):
    insert_ended(db, 160)
    db.execute("update dbos.workflow_status set created_at = created_at / 40000")
    pages = [dashboard.get("/workflows?count=1")]
    while page := next_page(dashboard, pages[-1]):
        pages.append(page)
    back = [pages[-1]]
    while page := newer_page(dashboard, back[-1]):
        back.append(page)

    assert total(pages[0]) == "160 workflows"
    assert len({each for page in pages for each in listed_ids(page)}) == 160
    assert [listed_ids(page) for page in back] == [listed_ids(page) for page in pages[::-1]]


def test_the_total_is_exact_up_to_a_bound(dashboard, db):
    insert_ended(db, 10_000)
    for query in ("count=1", "count=1&name=job"):
        assert total(dashboard.get(f"/workflows?{query}")) == "10,000 workflows"
    insert_ended(db, 2, "ERROR", prefix="x")
    for query in ("count=1", "count=1&name=job"):
        assert total(dashboard.get(f"/workflows?{query}")) == "More than 10,000 workflows"
    assert value(db, "count_workflows", name="job") == 10_002
    assert value(db, "count_workflows", name="job", status="error", max_count=100) == 2


def test_a_slow_count_gives_way_to_the_page(dashboard, db, monkeypatch):
    insert_ended(db, 51)
    db.execute(
        "alter function dbos.count_workflows rename to unused;"
        "create function dbos.count_workflows(max_count integer) returns bigint"
        " language sql as 'select pg_sleep(3600); select 0::bigint'"
    )
    monkeypatch.setattr(workflow_list, "COUNT_TIMEOUT_MS", 20)
    page = dashboard.get("/workflows")
    assert (total(page), len(listed_ids(page))) == ("More than 50 workflows", 50)
    assert "Count them" in page.text


def test_times_are_read_in_the_browsers_zone_and_pinned(dashboard, db):
    insert_ended(db, 3)
    typed = {"ended_after": "1970-01-02 9:00:02", "ended_before": "1970-01-02 09:00:03"}
    page = dashboard.get("/workflows", params=typed | {"tz": "Asia/Tokyo", "pin": 1})

    assert listed_ids(page) == ["w2"]
    assert dict(page.url.params) == {
        "ended_after": "1970-01-02 09:00:02+09:00",
        "ended_before": "1970-01-02 09:00:03+09:00",
    }
    assert listed_ids(dashboard.get("/workflows?created_before=1970-01-01T00:00:02Z")) == ["w1"]


def test_a_search_in_the_last_hour_keeps_its_rows(dashboard, db):
    insert_ended(db, 1)
    enqueue(db, "early")
    page = dashboard.get("/workflows?period=1h&pin=1&created_before=1999-01-01")
    end = datetime.fromisoformat(page.url.params["created_before"].replace(" UTC", "Z"))
    insert(db, "late", created_at=round(end.timestamp() * 1000))

    assert listed_ids(dashboard.get(page.url)) == ["early"]
    assert "late" in listed_ids(dashboard.get("/workflows?period=1h&created_before=tomorrow+23:00"))


@pytest.mark.parametrize("count", [30, 5000])
def test_finds_by_end_however_many_ended(db, count):
    insert_ended(db, count)
    ends = {"ended_after": "1970-01-02 00:00:10Z", "ended_before": "1970-01-02 01:00Z"}
    last = min(count, 3599)
    page = call(db, "list_workflows", name="job", max_rows=2, **ends)
    assert [row.workflow_id for row in page] == [f"w{last}", f"w{last - 1}"]
    assert value(db, "count_workflows", **ends) == last - 9


def test_states_are_those_that_queue_stats_counts(app, dashboard, db):
    stage(db)
    enqueue(db, "later", delay="1 hour")
    enqueue(db, "next")
    assert listed_ids(dashboard.get("/workflows?state=running")) == ["flaky"]
    assert listed_ids(dashboard.get("/workflows?state=waiting")) == ["later", "waiting"]
    assert app.count_workflows(state="suspended") == 1
    assert app.count_workflows(status="error", ended_after=datetime(2000, 1, 1, tzinfo=UTC)) == 1


def test_attributes_as_people_type_them(dashboard, db):
    enqueue(db, "a", attributes={"customer": "c42", "order": 7, "note": "x, y=z"})
    enqueue(db, "b", attributes={"customer": "Acme Inc", "order": "7"})
    for typed, found in {
        "customer=c42": "a",
        "customer = Acme Inc": "b",
        "order=7": "ab",
        'order="7"': "b",
        "order=7, customer=c42": "a",
        "note='x, y=z' order=7": "a",
        '{"order": 7}': "a",
    }.items():
        page = dashboard.get("/workflows", params={"attributes": typed})
        assert sorted(listed_ids(page)) == list(found), typed


def test_a_bad_filter_is_explained_beside_what_was_typed(dashboard):
    for query, cause in {
        "created_after=soonish": "Created from: 'soonish' is not a time",
        "ended_after=2M": "minutes or months",
        "ended_after=1h&ended_before=2h": "not earlier than",
        "ended_after=0001-01-01T00:00%2B05:00": "is not a time",
        "created_after=1h&period=1h": "not both",
        "created_after=9:00&tz=../x": "time zone",
        "attributes=c42": "customer=c42",
        "attributes=a!=1": "not a name and a value",
        "attributes=a=1+a=2": "twice",
        "attributes=[1]": "must be a JSON object",
        "state=idle": "state must be one of",
        "status=done&pin=1": "status must be one of",
        "cause=x": "cause must be a key",
    }.items():
        page = dashboard.get(f"/workflows?name=kept&{query}")
        refusal = re.search(r'id="refusal".*?>(.*?)</p>', page.text)[1]
        assert (page.status_code, cause in html.unescape(refusal)) == (400, True), query
        assert 'name="name" value="kept"' in page.text


def test_errors_show_as_text_and_a_reader_is_offered_nothing(dashboard, database_url, db):
    insert_failure(db, MARKUP, error(MARKUP, MARKUP), name=MARKUP)
    paths = ("/workflows?status=error", "/failures")
    for page in map(dashboard.get, paths):
        assert "&lt;img src=x&gt;&#34;&#39;\\: a/../b" in page.text
        assert ("<img src=x>" in page.text, "/bulk" in page.text) == (False, True)

    become_reader(db)
    for page in map(open_dashboard(as_superuser(database_url)).get, paths):
        assert listed_ids(page) == [MARKUP]
        assert not re.search('name="action"|checkbox|/bulk', page.text)

import html
import re

import pytest

import dbos_pg as dbos
from tests.support.waiting import wait_until
from tests.ui.helpers import MARKUP, TOKEN, next_page, open_dashboard


@pytest.fixture
def heard(app, db):
    """What the workflow `w` has received. It doubles numbers, and ends at "stop"."""
    values = []

    @dbos.step
    def note(value):
        values.append(value)

    @app.workflow
    def double():
        while (request := dbos.recv_request("numbers", timeout=None)).value != "stop":
            note(request.value)
            if isinstance(request.value, int):
                request.reply(request.value * 2)
            else:
                request.reject(ValueError(f"{request.value} is no number"))

    app.launch()
    double.options(workflow_id="w").start()
    return values


def send(dashboard, message, topic="numbers", **boxes):
    return dashboard.post("/send?id=w", data={"message": message, "topic": topic, **boxes})


def said(page):
    return html.unescape(page.text)


def showing(dashboard, address, text):
    return wait_until(lambda: text in said(page := dashboard.get(address)) and page)


def unread(db):
    return [row[0] for row in db.execute("select preview from dbos.list_unread_messages('w')")]


def offsets(page):
    return [int(found) for found in re.findall(r'id="offset-(\d+)"', page.text)]


def test_suggests_the_topic_and_never_guesses_the_format(dashboard, heard):
    showing(dashboard, "/talk?id=w", 'list="topics" value="numbers"')

    for refused in ("007", "yes", " "):
        page = send(dashboard, refused, "kept")
        assert page.status_code == 400
        assert f"\n{refused}</textarea>" in page.text
        assert 'value="kept"' in page.text
    send(dashboard, "007", format="text")
    send(dashboard, "true", format="text")
    send(dashboard, "", format="text")
    send(dashboard, "null", " numbers ")
    send(dashboard, str(2**70))

    wait_until(lambda: len(heard) == 5)
    assert heard == ["007", "true", "", None, 2**70]


def test_a_double_click_sends_once_under_the_signed_in_name(database_url, db, enqueue):
    enqueue("w")
    dashboard = open_dashboard(database_url, token=TOKEN)
    dashboard.auth = ("on-call", TOKEN)

    send(dashboard, "1", form_key="k")
    assert "Sent once" in send(dashboard, "1", form_key="k").text
    for _ in range(2):
        send(dashboard, "2", form_key="k", wants_reply="1")
    db.execute("select dbos.send_message('w', '3', 'numbers')")

    assert unread(db) == ["1", "2", "3"]
    entries = db.execute("select action, actor, detail ->> 'topic' from dbos.list_audit_log('w')")
    assert entries.fetchall() == [("ask", "on-call", "numbers"), ("send", "on-call", "numbers")]


def test_an_ask_shows_the_reply_the_rejection_or_the_end(dashboard, heard, db):
    def ask(message, topic="numbers"):
        return send(dashboard, message, topic, wants_reply="1")

    showing(dashboard, ask("21").url, "<pre>42</pre>")
    rejected = showing(dashboard, ask('"<img src=x>"').url, "ValueError: <img src=x> is no number")
    assert "<img src=x>" not in rejected.text

    overlooked = ask("1", "other")
    assert "has not received it" in overlooked.text
    send(dashboard, '"stop"')
    showing(dashboard, overlooked.url, "has ended (SUCCESS) without receiving")

    assert "Nothing was sent: the workflow has ended" in ask("2").text
    assert "Sent. Warning: Workflow 'w' has ended" in said(send(dashboard, "3", "other"))
    assert unread(db) == ["1", "3"]


def test_a_refusal_keeps_the_message(dashboard, enqueue):
    enqueue("w")

    page = send(dashboard, '"precious"', "t" * 600)

    assert page.status_code == 400
    assert "Nothing was sent: topic" in page.text
    assert "precious" in page.text
    assert dashboard.get("/talk?id=other").status_code == 404


def test_unread_messages_are_paged_and_discarded(dashboard, db, enqueue):
    enqueue("w")
    db.execute(
        "select dbos.send_message('w', to_json(n), %s, %s || n) from generate_series(1, 60) as n",
        [MARKUP, MARKUP],
    )

    first = dashboard.get("/talk?id=w")
    later = next_page(dashboard, first)
    assert re.findall(r"<pre>(\d+)", first.text + later.text) == [str(n) for n in range(1, 61)]
    assert "<img src=x>" not in first.text

    address = html.unescape(re.search(r'action="(/discard.*?)"', first.text)[1])
    assert "Discarded." in dashboard.post(address).text
    assert "discarded already" in dashboard.post(address).text
    assert unread(db)[0] == "2"


def test_events_and_streams_come_in_bounded_pages(app, dashboard, db):
    @app.workflow
    def publish():
        dbos.set_event(MARKUP, "é" * 100_000)
        for number in range(55):
            dbos.set_event(f"z{number:02}", number)
        for number in range(120):
            dbos.write_stream(MARKUP, number)
        dbos.write_stream("left open", MARKUP)
        dbos.close_stream("nothing")
        dbos.recv(timeout=None)
        dbos.close_stream(MARKUP)

    app.launch()
    handle = publish.options(workflow_id="w").start()
    page = showing(dashboard, "/talk?id=w", "It waits for a message on no topic")

    assert offsets(page) == list(range(119, 69, -1))
    assert "This is the start of" in page.text
    assert len(page.text) < 50_000
    assert "<img src=x>" not in page.text
    assert "z54" not in page.text
    assert "z54" in next_page(dashboard, page).text
    assert offsets(dashboard.get("/talk?id=w&offset=0")) == list(range(49, -1, -1))
    assert "written nothing to" in dashboard.get("/talk?id=w&stream=b").text

    send(dashboard, "null", "")
    handle.result()
    assert "no more will come" in dashboard.get("/talk?id=w").text
    assert "ended without closing" in dashboard.get("/talk?id=w&stream=left open").text
    assert db.execute("select * from dbos.list_streams('w')").fetchall() == [
        (MARKUP, 120, "closed"),
        ("left open", 1, "ended"),
        ("nothing", 0, "closed"),
    ]


def test_a_pickle_is_shown_as_stored(dashboard, db, enqueue):
    enqueue("w")
    db.execute("insert into dbos.workflow_events values ('w', 'k', 'gASVAAAA', 'py_pickle')")

    page = dashboard.get("/talk?id=w")

    assert "<pre>gASVAAAA</pre>" in page.text
    assert "As stored, in py_pickle" in page.text


def test_the_topic_is_kept_for_the_next_message(dashboard, enqueue):
    enqueue("w")
    assert 'list="topics" value="decision"' in send(dashboard, "1", "decision").text

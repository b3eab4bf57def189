"""Every Python and SQL block of the pages on patterns, long-lived workflows and middleware."""

import asyncio
import time
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from types import SimpleNamespace

import pytest

import dbos_pg as dbos
from dbos_pg.testing import Clock
from tests.docs.test_topics import stand_ins


def test_long_lived(app, db, open_page):
    page = open_page("long-lived.md", asyncio=asyncio)
    page.run("def cart")
    page.run("def release_when_approved")
    app.launch()
    page.run("app.ask")
    assert page.names["count"] == 1
    assert "replied | 2" in page.run("ask_workflow")
    page.run("begin;")
    with pytest.raises(ValueError, match="tea is in the cart"):
        app.ask("cart-8", "tea")

    app.send_bulk([("cart-7", str(n)) for n in range(500)])
    assert app.ask("cart-7", "saucers") == 503
    assert app.retrieve_workflow("cart-7").status().generation == 1

    handle = page.names["release_when_approved"].start(2)
    for name in ("Ada", "Grace"):
        Clock(db).advance(timedelta(days=2))
        app.send(handle.workflow_id, name, "approve")
    assert handle.result(30) == ["Ada", "Grace"]


def test_patterns(app, db, open_page):
    calls, exports = [], [None, None, "a url"]
    names = ("book_flight", "cancel_flight", "cancel_hotel", "remind")
    page = open_page(
        "patterns.md",
        **stand_ins(dbos.step, calls, *names),
        **stand_ins(app.workflow, calls, "reindex", "fulfil"),
    )

    @page.define
    @dbos.step
    def book_hotel(trip):
        raise LookupError("no room")

    @page.define
    @dbos.step
    def fetch_export(job):
        return exports.pop(0)

    @page.define
    @dbos.step
    def next_ids(after):
        return list(range(after + 1, 8))[:3]

    for name in ("book_trip", "approval", "await_export", "reindex_all", "on_webhook"):
        page.run(f"def {name}(")
    app.queue("search")
    app.queue("orders")
    app.launch()

    with pytest.raises(LookupError):
        page.names["book_trip"]("Rome")
    assert calls == ["book_flight", "cancel_hotel", "cancel_flight"]

    approval, export = page.names["approval"].start("Ada"), page.names["await_export"].start("j")
    Clock(db).advance(timedelta(days=3))
    app.send(approval.workflow_id, True, "decision")
    assert (approval.result(30), calls.count("remind"), export.result(30)) == (True, 2, "a url")

    assert (page.names["reindex_all"](), app.list_workflows(name="reindex")) == (7, [])

    for _ in range(2):
        page.names["on_webhook"]({"id": 3})
    assert (app.retrieve_workflow("event-3").result(30), calls.count("fulfil")) == ({"id": 3}, 1)


def test_middleware(database_url, open_page):
    recorded = []
    histogram = SimpleNamespace(record=lambda name, value: recorded.append(name))
    names = {"ContextVar": ContextVar, "contextmanager": contextmanager, "time": time}
    page = open_page("middleware.md", histogram=histogram, **names)
    page.run("def report")
    app = page.names["app"]
    app.launch(database_url)
    try:
        assert '{"tenant": "acme"}' in page.run("set local")
        assert app.retrieve_workflow("report-1").result(30) == "for acme"
    finally:
        app.shutdown()

    page.run("class Timing")
    app = page.names["app"]
    job = app.workflow(lambda: dbos.run_step("count", int), name="job")
    app.launch(database_url)
    try:
        job()
    finally:
        app.shutdown()
    assert recorded == ["started", "count"]

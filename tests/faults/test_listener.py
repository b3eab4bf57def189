"""The listener outlasts a subscriber that fails, and ends after one that is slow."""

import queue
import threading
from contextlib import closing

from dbos_pg.db.connection import connection_settings
from dbos_pg.db.listener import EVENTS, MESSAGES, STREAMS, Listener


def test_a_bad_notification_that_comes_with_a_reply_does_not_deafen_it(database_url, db):
    heard = queue.SimpleQueue()

    def on_message(payload):
        if payload == "bad":
            raise ValueError(payload)
        following = {"": "first", "first": "second", "second": "bad"}[payload]
        db.execute("select pg_notify(%s, %s)", [MESSAGES, following])
        # So the listener's next statement, a `listen`, finds the bad one on its way.
        if payload == "first":
            listener.subscribe(EVENTS, lambda payload: None)
        if payload == "second":
            listener.subscribe(STREAMS, heard.put)

    with closing(Listener(connection_settings(database_url))) as listener:
        listener.subscribe(MESSAGES, on_message)
        assert heard.get(timeout=15) == ""
        db.execute("select pg_notify(%s, 'good')", [STREAMS])
        assert heard.get(timeout=15) == "good"


def test_it_ends_though_it_was_closed_while_a_subscriber_held_it_up(database_url, db):
    heard, may_return = queue.SimpleQueue(), threading.Event()

    def on_message(payload):
        heard.put(threading.current_thread())
        if payload == "slow":
            may_return.wait()
        else:
            db.execute("select pg_notify(%s, %s)", [MESSAGES, "slow" if payload else "first"])

    with closing(Listener(connection_settings(database_url))) as listener:
        listener.subscribe(MESSAGES, on_message)
        *_, thread = [heard.get(timeout=15) for _ in range(3)]
    may_return.set()
    thread.join(15)
    assert not thread.is_alive()

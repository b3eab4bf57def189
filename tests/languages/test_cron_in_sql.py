"""SQL gives the ticks that Python does, so either may fire a schedule."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from dbos_pg.worker.cron import ticks_in
from tests.sql.engine import value

ZONES = ["UTC", "Europe/Paris", "America/New_York", "America/Santiago", "CET"]
FIELDS = [
    ["", "", "", "0", "*/20", "7,59"],
    ["*", "*/25", "0", "30", "10-50/20", "15,45"],
    ["*", "*/5", "2", "1-3", "0,23", "0-23", "2/7"],
    ["*", "*", "*", "*/2", "L", "LW", "1,15", "25-31"],
    ["*", "*", "*", "MAR,oct,nov", "2-11/2"],
    ["*", "*", "*", "7", "sat-sun", "0L", "sun#1,fri", "1-5", "*/3"],
]


def clock_changes(zone):
    hours = [datetime(2027, 1, 1, tzinfo=UTC) + timedelta(hours=n) for n in range(24 * 365)]
    offsets = [hour.astimezone(ZoneInfo(zone)).utcoffset() for hour in hours]
    return [hours[n] for n in range(1, len(hours)) if offsets[n] != offsets[n - 1]] or hours[:1]


@pytest.mark.parametrize("zone", ZONES)
def test_the_same_ticks_around_clock_changes(db, zone):
    chance, changes = random.Random(zone), clock_changes(zone)
    for _ in range(120):
        cron = value(db, "_checked_cron", " ".join(map(chance.choice, FIELDS)))
        lead = chance.choice([3600, 7200, 86400 * 3, 86400 * 40]) * chance.uniform(-0.5, 1)
        after = round((chance.choice(changes).timestamp() - lead) * 1000)
        span = {"cron": cron, "timezone": zone, "after": after}
        span["until"] = after + chance.choice([0, 1800, 7200, 86400 * 4]) * 1000
        found = value(db, "_with_ticks", span)
        assert found["until"] == span["until"] or len(found["ticks"]) == 100
        ticks, _, next_at = ticks_in(span | {"until": found["until"]})
        expected = [tick.isoformat() for tick in ticks], next_at
        assert (found["ticks"], found["next_at"]) == expected, span


@pytest.mark.parametrize(("cron", "zone"), [("* * *", None), ("* * * * *", "Mars/Olympus")])
def test_what_an_official_client_stored_wrongly_is_an_error_of_its_schedule(db, cron, zone):
    assert value(db, "_with_ticks", {"cron": cron, "timezone": zone, "after": 0, "until": 1})[
        "error"
    ]


def test_a_change_of_half_an_hour(db):
    after = datetime(2027, 4, 4, 1, 7, tzinfo=ZoneInfo("Australia/Lord_Howe")).timestamp() * 1000
    span = {"cron": "10,30 */5 * * *", "timezone": "Australia/Lord_Howe", "after": int(after)}
    found = value(db, "_with_ticks", span | {"until": int(after) + 5 * 3_600_000})
    assert found["ticks"] == ["2027-04-04T05:10:00+10:30", "2027-04-04T05:30:00+10:30"]

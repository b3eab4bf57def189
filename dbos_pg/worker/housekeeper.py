"""Calls the engine's periodic work: sweeps, retention and schedules."""

import json
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from dbos_pg.core.arguments import storable
from dbos_pg.core.threads import Repeater
from dbos_pg.db.calls import Call, to_json
from dbos_pg.db.connection import Settings
from dbos_pg.db.reconnecting import Link
from dbos_pg.errors import SerializationError
from dbos_pg.payloads import PORTABLE, Formats
from dbos_pg.run.definition import Definition, Key
from dbos_pg.worker.config import Config
from dbos_pg.worker.cron import BadSchedule, ticks_in

# Another worker is firing the schedule, or a user's transaction holds it.
BUSY_SCHEDULE_SECONDS = 0.1
# Spans share a commit. Each is a subtransaction, and Postgres slows down past 64 of those.
SPANS_A_COMMIT = 50
# After this many ticks of backfills, live schedules get another turn.
TICKS_A_COMMIT = 500


class Housekeeper:
    def __init__(
        self,
        config: Config,
        settings: Settings,
        definitions: Mapping[Key, Definition],
        formats: Formats,
    ) -> None:
        self._config, self._definitions, self._formats = config, definitions, formats
        self._link = Link("housekeeping", settings, config.patience)
        self._thread = Repeater("housekeeping", self._keep_house)
        self.start, self.poke = self._thread.start, self._thread.poke

    def stop(self) -> None:
        self._thread.stop(timeout=0)
        self._link.close()
        self._thread.stop(timeout=1)

    def _keep_house(self) -> float:
        statement = "select again_in_ms, due_spans::text from dbos.keep_house(%s)"
        [(again_in_ms, text)] = self._link.rows(statement, [self._config.application])
        # Python refuses to read a very long integer, and one context must not stop every schedule.
        due_spans = json.loads(text or "[]", parse_int=lambda digits: int(Decimal(digits)))
        if not due_spans:
            return float(again_in_ms / 1000)
        live = (span for span in due_spans if not span["is_past"])
        past = (span for span in due_spans if span["is_past"])
        fired = 0
        while batch := self._next_batch(live):
            fired += self._fire(batch)
        if batch := self._next_batch(past):
            fired += self._fire(batch)
        return 0 if fired else min(again_in_ms / 1000, BUSY_SCHEDULE_SECONDS)

    def _next_batch(self, spans: Iterator[dict[str, Any]]) -> list[dict[str, Any]]:
        batch, ticks = [], 0
        for span in spans:
            self._work_out(span)
            batch.append(span)
            ticks += len(span.get("ticks", ()))
            if len(batch) == SPANS_A_COMMIT or ticks >= TICKS_A_COMMIT:
                break
        return batch

    def _fire(self, spans: list[dict[str, Any]]) -> int:
        [(fired,)] = self._link.call(Call("fire_schedules", spans=to_json(spans)))
        return int(fired)

    def _work_out(self, span: dict[str, Any]) -> None:
        context = span.pop("context")
        try:
            ticks, span["until"], span["next_at"] = ticks_in(span)
            span["ticks"] = [tick.isoformat() for tick in ticks]
            key = (span["workflow_name"], span["class_name"] or None, span["config_name"])
            definition = self._definitions.get(key)
            format = self._formats.choose(definition.serialization if definition else PORTABLE)
            if format.tag != PORTABLE:
                span["serialization"] = format.tag
                span["inputs"] = [format.dump_input((tick, context), {}) for tick in ticks]
        except (BadSchedule, SerializationError) as error:
            span["error"] = storable(str(error))

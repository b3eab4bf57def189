"""A workflow's log, as `dbos._read_history` gives it, and what a crash could have left of it."""

from dbos_pg.run.history import SLEEP, Recorded


class Log:
    def __init__(self, given, records=None, marks=None):
        self._given = given
        if records is None:
            records = [Recorded._make(row) for row in given["steps"] or ()]
        self.records = sorted(records, key=lambda each: each.step_id)
        self.marks = (given["marks"] or []) if marks is None else marks

    @property
    def positions(self):
        heard = [each.position for each in self.records if each.position]
        return sorted(heard + [mark["position"] for mark in self.marks])

    def as_history(self):
        return self._given | {"steps": self.records, "marks": self.marks, "frontier": None}

    def cut(self, position, calls_made=0):
        """The entries up to `position`.

        A wake time, a key or a part of a join is written before its call's outcome. Those of the
        first `calls_made` step ids stay, even if the outcome goes.
        """
        kept = []
        # No call starts while a patch is unrecorded.
        patches = (r for r in self.records if r.name.startswith("DBOS.patch-"))
        if any(r.step_id < calls_made and r.position > position for r in patches):
            calls_made = 0
        for record in self.records:
            if (self._position_of_call(record) or float("inf")) <= position:
                kept.append(record)
            elif record.step_id < calls_made and self._is_written_early(record):
                kept.append(record._replace(position=None))
        marks = [mark for mark in self.marks if mark["position"] <= position]
        keys = [key for key in self._given["keys"] or () if key["step_id"] < calls_made]
        return Log(self._given | {"keys": keys}, kept, marks)

    def in_step_order(self):
        """As if the order of outcomes had not been recorded."""
        places = iter(sorted((r.position, r.clock_ms) for r in self.records if r.position))
        records = []
        for record in self.records:
            position, clock_ms = next(places) if record.position else (None, record.clock_ms)
            records.append(record._replace(position=position, clock_ms=clock_ms))
        return Log(self._given, records, self.marks)

    def outline(self):
        lines = [
            (
                each.position or float("inf"),
                f"step {each.step_id} {each.name} task={each.task} clock={each.clock_ms} "
                f"{each.output or each.error or each.child_id}",
            )
            for each in self.records
        ] + [
            (
                each["position"],
                f"timers clock={each['clock_ms']} until={each['until_ms']} "
                f"next_step_id={each['next_step_id']}",
            )
            for each in self.marks
        ]
        return "\n".join(f"{at:>4} {text}".replace(" inf", "   -", 1) for at, text in sorted(lines))

    def _position_of_call(self, record):
        if record.position:
            return record.position
        # A recv's time limit follows it. Programs start and join in pairs, and the second is heard.
        step_id, name = (
            (record.step_id - 1, "DBOS.recv")
            if record.name == SLEEP
            else (record.step_id + 1, record.name)
        )
        return next(
            (r.position for r in self.records if (r.step_id, r.name) == (step_id, name)), None
        )

    @staticmethod
    def _is_written_early(record):
        return record.name == SLEEP or (record.position is None and record.kind != "child")

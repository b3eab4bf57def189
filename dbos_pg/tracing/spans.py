"""A span for each run of a workflow, and for each attempt of a step."""

from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from dbos_pg.core.operations import Effect, Operation
from dbos_pg.db.writes import Write
from dbos_pg.run.run import Run

_tracer = trace.get_tracer("dbos_pg")
_w3c = TraceContextTextMapPropagator()


def has_provider() -> bool:
    provider = trace.get_tracer_provider()
    return not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)


def current_traceparent() -> str | None:
    carrier: dict[str, str] = {}
    _w3c.inject(carrier)
    return carrier.get("traceparent")


class RunTrace:
    def __init__(self, application: str, traceparent: str | None) -> None:
        self._application, self._traceparent = application, traceparent
        self._span: trace.Span = trace.INVALID_SPAN

    def begin(self, run: Run) -> Operation[None]:
        self._span = _tracer.start_span(
            run.definition.name,
            _w3c.extract({"traceparent": self._traceparent} if self._traceparent else {}),
            trace.SpanKind.CONSUMER,
            {
                "dbos.application": self._application,
                "dbos.workflow.id": run.workflow_id,
                "dbos.workflow.recorded_steps": len(run.history.records),
            },
        )
        # Never detached, since the body's context ends with it.
        context.attach(trace.set_span_in_context(self._span))
        if self._traceparent is None and (own := current_traceparent()) is not None:
            yield from run.unrefused(run.write("link_traces", {"traceparent": own}))

    def end(self, run: Run) -> None:
        outcome, span = _outcome(run.last_write), self._span
        span.set_attribute("dbos.workflow.outcome", outcome)
        if run.error is not None and outcome in ("error", "crashed"):
            span.record_exception(run.error)
            span.set_status(trace.StatusCode.ERROR, type(run.error).__name__)
        elif run.last_write is not None and outcome in ("parked", "diverged", "expired"):
            span.set_status(trace.StatusCode.ERROR, run.last_write.item["reason"] or outcome)
        span.end()

    def around_step(self, run: Run, name: str, step_id: int, number: int, body: Effect) -> Effect:
        attributes: dict[str, str | int] = {
            "dbos.workflow.id": run.workflow_id,
            "dbos.step.id": step_id,
            "dbos.step.attempt": number,
        }
        return _InSpan(name, attributes, body)


class _InSpan(NamedTuple):
    name: str
    attributes: dict[str, str | int]
    body: Effect

    def perform(self) -> Any:
        with self._span():
            return self.body.perform()

    async def perform_async(self) -> Any:
        with self._span():
            return await self.body.perform_async()

    def _span(self) -> AbstractContextManager[trace.Span]:
        return _tracer.start_as_current_span(self.name, attributes=self.attributes)


def _outcome(last_write: Write | None) -> str:
    if last_write is None:
        return "lost"
    if last_write.function == "suspend_workflows":
        return "suspended"
    if last_write.function == "continue_workflows":
        return "continued"
    if last_write.function == "finish_workflows":
        return "error" if "error" in last_write.item else "success"
    return str(last_write.item["cause"])

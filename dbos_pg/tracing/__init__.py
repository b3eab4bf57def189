"""OpenTelemetry spans, in a process that has set a tracer provider."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dbos_pg.tracing.spans import RunTrace

# Whoever sets a provider has imported this, so other processes never load the extra.
_API = "opentelemetry.trace"


def trace_run(traceparent: str | None) -> "RunTrace | None":
    """None if nobody collects spans."""
    if _API not in sys.modules:
        return None
    from dbos_pg.tracing import spans

    return spans.RunTrace(traceparent) if spans.has_provider() else None


def current_traceparent() -> str | None:
    if _API not in sys.modules:
        return None
    from dbos_pg.tracing import spans

    return spans.current_traceparent()

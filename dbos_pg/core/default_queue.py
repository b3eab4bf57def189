"""The queue of workflows that are enqueued with none, as it is stored and as people see it."""

STORED = "_dbos_internal_queue"
SHOWN = "(default)"


def shown_name(queue: str) -> str:
    return SHOWN if queue == STORED else queue


def stored_name(queue: str) -> str:
    return STORED if queue == SHOWN else queue

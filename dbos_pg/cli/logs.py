"""Logging for worker processes. The library itself never configures any."""

import logging


def configure_logging() -> None:
    """Log to standard error, unless the app's module has already set logging up."""
    handler = logging.StreamHandler()
    handler.addFilter(_label_workflow)
    logging.basicConfig(
        level=logging.INFO,
        format="%(asctime)s %(levelname)s %(process)d %(name)s%(workflow_label)s: %(message)s",
        handlers=[handler],
    )


def _label_workflow(record: logging.LogRecord) -> bool:
    # Records have no such attribute until an app has been launched.
    workflow_id = getattr(record, "dbos_workflow_id", None)
    record.workflow_label = "" if workflow_id is None else f" [{workflow_id}]"
    return True

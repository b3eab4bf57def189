from tests.workflows.conftest import crash_once, flavour, gate  # noqa: F401

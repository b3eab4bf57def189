from tests.long_lived.conftest import calls, suspended, twin  # noqa: F401
from tests.workflows.conftest import crash_once, flavour  # noqa: F401

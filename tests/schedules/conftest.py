from tests.sql.conftest import worker  # noqa: F401
from tests.workflows.conftest import crash_once  # noqa: F401

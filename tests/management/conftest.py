from tests.sql.conftest import other, worker  # noqa: F401

import pytest

from tests.workflows.conftest import client, crash_once, echo, flavour, gate  # noqa: F401
from tests.workflows.helpers import as_async


class _AsyncFace:
    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        return getattr(self._target, f"{name}_async")


@pytest.fixture
def via(flavour):  # noqa: F811
    """`via(child).start` is `start` or `start_async`, to suit the flavour."""
    return _AsyncFace if flavour is as_async else lambda target: target

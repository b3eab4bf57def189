import subprocess
import sys
from pathlib import Path


def test_decorators_keep_signatures_for_type_checkers(pytestconfig):
    usage = Path(__file__).with_name("typed_usage.py")
    checked = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", usage],
        cwd=pytestconfig.rootpath,
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout + checked.stderr

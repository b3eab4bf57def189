"""An official SDK in a process of its own, whose commands are this object's methods."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

HERE = Path(__file__).parent
PROGRAMS = {
    "python": (sys.executable, HERE / "official_sdk.py"),
    "typescript": ("node", HERE / "node" / "official_sdk.js"),
}


class OfficialError(Exception):
    pass


class Official:
    def __init__(self, language, directory):
        # A pipe of their own, since the SDKs log to stdout.
        reading, writing = os.pipe()
        self._process = subprocess.Popen(
            [*PROGRAMS[language], str(writing)],
            cwd=directory,
            stdin=subprocess.PIPE,
            pass_fds=[writing],
            text=True,
        )
        os.close(writing)
        self._replies = os.fdopen(reading)

    def __getattr__(self, command):
        return partial(self._ask, command)

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process.stdin.close()
        self._replies.close()

    def _ask(self, *command):
        print(json.dumps(command), file=self._process.stdin, flush=True)
        reply = json.loads(self._replies.readline())
        if "error" in reply:
            raise OfficialError(reply["error"])
        return reply["value"]

"""Headless Chromium, from PATH or from CHROMIUM and CHROMEDRIVER."""

import os
import shutil

import pytest
from selenium import webdriver

FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1320,1000",
)


def open_browser():
    options = webdriver.ChromeOptions()
    options.binary_location = _find("CHROMIUM", "chromium", "chromium-browser", "google-chrome")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS:
        options.add_argument(flag)
    # Chromium refuses to start as root with its sandbox.
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    return webdriver.Chrome(options, webdriver.ChromeService(_find("CHROMEDRIVER", "chromedriver")))


def _find(setting, *names):
    wanted = [os.environ[setting]] if os.environ.get(setting) else names
    return next(filter(None, map(shutil.which, wanted)), None) or pytest.fail(
        f"{wanted[0]} was not found. Install Chromium and its driver (on Debian, chromium and "
        f"chromium-driver), or set {setting} to its path.",
        pytrace=False,
    )

import shutil

import httpx
import pytest

from cmkit.config import load_config
from cmkit.review.server import serve
from cmkit.store import Store
from support.common import cmkit, program

PLANT = """
[sources.pump]
type = "simulator"
duration = "7h"
period = "2s"
faults = [
  { preset = "cavitation", at = "4h", lasts = "20min" },
  { preset = "cavitation", at = "390min" },
]

[assets.pump-101]
source = "pump"
period = "2s"
learn = "3h"
"""


@pytest.fixture(scope="package")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant")
    (folder / "cmkit.toml").write_text(PLANT)
    cmkit("run", folder / "cmkit.toml")
    return folder


@pytest.fixture
def plant(simulated, tmp_path):
    """The config of a pump that has had cavitation twice, and still has."""
    folder = shutil.copytree(
        simulated, tmp_path / "plant", ignore=shutil.ignore_patterns("reserve")
    )
    return folder / "cmkit.toml"


@pytest.fixture
def store(tmp_path):
    """Empty, beside a config."""
    (tmp_path / "cmkit.toml").write_text("")
    with Store(tmp_path / "state", "box") as opened:
        yield opened


@pytest.fixture
def site(store, tmp_path):
    config = load_config(tmp_path / "cmkit.toml")
    server = serve(store, "127.0.0.1:0", config=lambda: config)
    yield server
    server.stop()


@pytest.fixture
def client(site):
    with httpx.Client(base_url=site.url, trust_env=False, timeout=60) as opened:
        yield opened


@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = program("chromium")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a dialog, or a request that leaves the machine."""
    page, trouble = browser.new_page(timezone_id="Europe/Berlin"), []
    local = ("http://127.0.0.1:", "file:")
    page.set_default_timeout(60_000)
    page.on("pageerror", trouble.append)
    page.on("dialog", trouble.append)
    page.on("console", lambda line: "Security Policy" in line.text and trouble.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(local) or trouble.append(sent.url))
    yield page
    page.close()
    assert not trouble

import re
import signal
import subprocess

import numpy as np
import pandas as pd

from cmkit import Block, Candidate, Evidence
from cmkit.store import Actions, AssetStatus, Batch, Store
from support.common import COMMAND
from support.history import T0, event, feed, rows, sql

MARKUP = "</script><img src=x onerror=alert(1)>/\"'&{{7}}"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_from_the_fleet_to_a_named_fault_in_sql(plant, page):
    command = [*COMMAND, "review", plant, "--http", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(re.search(r"http://\S+", server.stdout.readline())[0])
            page.locator("#assets").get_by_role("link", name="pump-101").click()
            page.locator(".panel", has_text="vibration").locator("canvas").wait_for()
            page.locator("#episodes a.plain").last.click()
            page.locator("#evidence").get_by_text("vibration").wait_for()
            assert re.match(r"pump-101: .*expected", page.locator("h1").inner_text())
            assert re.search(r"1 Jan 2024, 05:0\d:\d\d CET", page.locator(".facts").inner_text())

            page.get_by_label("Your name").fill("night shift")
            press(page, "Acknowledge")
            page.locator("#log").get_by_text("Acknowledged by night shift").wait_for()
            page.get_by_label("What was it?").fill("cavitation")
            press(page, "Save the name")
            page.locator("#log").get_by_text('Taught "cavitation"').wait_for()
            page.get_by_text("Close with a verdict").click()
            page.get_by_label("Confirmed").check()
            page.get_by_label("Work order").fill("WO-7")
            press(page, "Close the episode")
            page.locator(".facts").get_by_text("Confirmed").wait_for()
        finally:
            server.send_signal(signal.SIGTERM)
    columns = "acknowledged_by, fault_name, verdict, work_order"
    with Store(plant.parent / "state") as store:
        found = sql(store, f"SELECT {columns} FROM fault_history WHERE id = 1")
    assert found == [("night shift", "cavitation", "confirmed", "WO-7")]


def test_shelving_in_local_time_and_service(site, store, page):
    feed(store, 0, 10)
    store.write(Batch(events=[event(1, 5)]))
    page.goto(f"{site.url}episode/1")
    page.get_by_label("Your name").fill("planner")
    page.get_by_text("Shelve", exact=True).click()
    local = page.get_by_label("quiet until").input_value()
    press(page, "Shelve it")
    page.locator(".facts").get_by_text("shelved until").wait_for()
    assert store.episode(1)[1].shelved_until == pd.Timestamp(local, tz="Europe/Berlin")
    page.get_by_role("link", name="pump-101", exact=True).click()
    page.wait_for_load_state()
    press(page, "Take out of service")
    page.locator("h1").get_by_text("Out of service").wait_for()


def test_it_refreshes_keeps_typing_and_says_when_it_cannot(site, store, page):
    feed(store, 0, 10)
    store.write(Batch(events=[event(1, 5)]))
    page.clock.install()
    page.goto(f"{site.url}episode/1")
    page.get_by_label("What was it?").fill("half a wo")
    Actions(store, "fitter").acknowledge(1)
    page.clock.fast_forward(5000)
    page.get_by_text("Acknowledged by fitter").wait_for()
    assert page.get_by_label("What was it?").input_value() == "half a wo"
    site.stop()
    page.clock.fast_forward(5000)
    page.get_by_text("cmkit does not answer").wait_for()


def test_names_and_notes_stay_text(site, store, page):
    details = {
        "evidence": [Evidence(signal=MARKUP, unit=MARKUP, aspect="level", actual=1, expected=2)],
        "candidates": [Candidate(mode=MARKUP, distance=0.5)],
    }
    status = AssetStatus(
        "alarm", T0 + 10**11, signals=[MARKUP], units={MARKUP: MARKUP}, note=MARKUP
    )
    batch = Batch([(MARKUP, 0, Block((MARKUP,), rows(0, 99).times, np.ones((99, 1))))])
    batch.events, batch.status = [event(1, 50, asset=MARKUP, **details)], {MARKUP: status}
    batch.states = [(MARKUP, T0, "alarm")]
    batch.health = {"problems": [MARKUP]}
    store.write(batch)
    Actions(store, MARKUP).close(1, "confirmed", MARKUP, MARKUP, MARKUP)
    page.goto(site.url)
    for link in (None, "#assets .name a", "#episodes a.plain", "nav a:last-child"):
        if link:
            with page.expect_navigation():
                page.locator(link).click()
        if page.locator("[data-chart]").count():
            page.locator(".title", has_text=MARKUP).wait_for()
        assert MARKUP in page.locator("main").inner_text()
        assert page.locator("main img").count() == 0


def test_every_screen_fits_a_tablet_empty_and_full(site, store, page):
    page.set_viewport_size({"width": 768, "height": 1024})
    page.goto(site.url)
    assert "No assets yet" in page.locator("main").inner_text()
    feed(store, 0, 5000, asset="a-long-name-" * 8)
    store.write(Batch(events=[event(1, 500, asset="a-long-name-" * 8)]))
    for path in ("", "faults", f"asset?name={'a-long-name-' * 8}", "episode/1"):
        page.goto(site.url + path, wait_until="networkidle")
        for part in page.locator("html, section").all():
            assert part.evaluate("part => part.scrollWidth <= part.clientWidth"), path

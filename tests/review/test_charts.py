"""The page's charts and the scan report, in a browser."""

import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from cmkit import Block
from cmkit.cli import cli
from cmkit.store import AssetStatus, Batch
from cmkit.times import SECOND
from support import loads
from support.common import wait_for
from support.history import T0, event, feed, rows

MARKUP = "</script><img src=x onerror=alert(1)>/\"'&{{7}}"
BLUE_COLUMNS = """canvas => {
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const found = new Set();
  for (let i = 0; i < data.length; i += 4) {
    if (data[i + 3] > 100 && data[i] < 70 && data[i + 2] > 140) found.add((i / 4) % width);
  }
  return [...found].map((x) => x / width);
}"""
"""Where a signal's line is drawn, as shares of the width."""


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def shown(page):
    """In seconds from the first row."""
    ends = page.evaluate("[charts[0].data?.start ?? 0, charts[0].data?.end ?? 0]")
    return [round(end - T0 / SECOND) for end in ends]


def titles(part):
    return part.locator(".title b").all_inner_texts()


def refresh(page):
    page.evaluate("charts[0].refresh()")


def test_a_zoom_is_dragged_or_typed_and_survives_a_reload_and_back(site, store, page):
    feed(store, 0, 20_000)
    page.goto(f"{site.url}asset?name=pump-101")
    box = page.locator(".u-over").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.6, box["y"] + 50, steps=3)
    page.mouse.up()
    wait_for(lambda: 1900 < np.ptp(shown(page)) < 2100)
    dragged = shown(page)

    page.get_by_label("From", exact=True).fill("2026-03-02T02:00")  # in Berlin
    page.get_by_label("To", exact=True).fill("2026-03-02T03:00")
    refresh(page)
    press(page, "Show")
    wait_for(lambda: shown(page) == [3600, 7200])
    page.reload()
    wait_for(lambda: shown(page) == [3600, 7200])
    page.go_back()
    wait_for(lambda: shown(page) == dragged)
    press(page, "Show the whole time again")
    wait_for(lambda: shown(page) == [0, 19_999])


def test_a_live_zoom_moves_on_keeps_the_hover_and_outlasts_a_failure(site, store, page):
    feed(store, 0, 1000)
    page.clock.install()
    page.goto(f"{site.url}asset?name=pump-101&from=2026-03-02T00:15:00Z&to=2026-03-02T00:16:40Z")
    panel = page.locator(".panel", has_text="vibration")
    panel.locator(".u-over").hover()
    assert panel.locator(".readout").inner_text().startswith("950 · 2 Mar 2026, 01:15:50")
    feed(store, 1000, 51)
    store.write(Batch(events=[event(1, 1020)]))
    page.clock.fast_forward(5000)
    panel.locator(".readout", has_text="1000 · ").wait_for()
    page.locator(".legend", has_text="Machine fault").wait_for()

    page.route("**/chart?*", lambda route: route.abort())
    press(page, "Earlier")
    page.get_by_text("The chart could not be loaded").wait_for()
    page.unroute("**/chart?*")
    wait_for(lambda: page.clock.fast_forward(5000) or shown(page) == [900, 1000])
    assert page.get_by_text("The chart could not be loaded").is_hidden()


def test_signals_are_found_pinned_and_compared_across_assets(site, store, page):
    names, times = tuple(f"s{n}" for n in range(80)), rows(0, 20).times
    block = Block(names, times, np.arange(1600.0).reshape(20, 80))
    status = {a: AssetStatus("normal", times[-1], signals=names) for a in ("a", "b-10", "b-9")}
    states = [(asset, T0, "normal") for asset in status]
    store.write(Batch([(asset, 0, block) for asset in status], status=status, states=states))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{site.url}asset?name=a")
    press(page, "Pin s2")
    page.get_by_label("Find among the signals").fill("S79")
    press(page, "Pin s79")
    page.reload()
    wait_for(lambda: titles(page) == ["Score", "Pinned", "s2", "s79"])
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    press(page, "Compare s79 across like assets")
    wait_for(lambda: titles(page) == ["a", "b-9", "b-10"])


def scan(page, folder, frame, *flags):
    frame.to_csv(folder / "pump.csv", index=isinstance(frame.index, pd.DatetimeIndex))
    arguments = ["scan", folder / "pump.csv", "--report", folder / "report.html", *flags]
    done = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    page.goto((folder / "report.html").as_uri())
    page.locator(".signals canvas").first.wait_for()
    return done.output


def noise(count, columns=("level", "flow"), start="2026-03-02", period="s"):
    times = pd.date_range(start, periods=count, freq=period, name="time")
    values = np.random.default_rng(0).normal(size=(count, len(columns))).round(3)
    return pd.DataFrame(values, times, columns)


def test_the_report_ranks_its_faults_zooms_to_one_and_prints_whole(tmp_path, page):
    frame = noise(60_000, [MARKUP, "flow"])
    for number in range(13):
        frame.iloc[8000 + 4000 * number : 8100 + 4000 * number, 0] += 20 + 5 * number
    scan(page, tmp_path, frame, "--learn", 3000)
    assert (tmp_path / "report.html").stat().st_size < 6e6
    assert page.locator("h1").inner_text() == "pump.csv: 13 faults"
    assert titles(page.locator(".signals")) == [MARKUP, "flow"]
    assert page.locator("main img").count() == 0
    worst = page.locator(".fault").first
    assert re.search("#13 .* 2 Mar 2026, 15:33", worst.inner_text())

    timeline = page.locator(".timeline .u-over")
    timeline.click(position={"x": timeline.bounding_box()["width"] * 8050 / 60_000, "y": 40})
    opened = page.locator(".fault[open]")
    wait_for(lambda: titles(opened) == ["Score", MARKUP])
    assert opened.get_by_label("From", exact=True).input_value().startswith("2026-03-02T02:1")

    page.evaluate("""addEventListener("beforeprint", () => (window.printed = [
      document.querySelectorAll("details:not([open])").length,
      document.querySelectorAll(".fault:has(canvas)").length,
      Math.max(...[...document.querySelectorAll(".panel canvas")].map((one) => one.width)),
    ]))""")
    page.pdf()
    assert page.evaluate("printed") == [0, 13, 680]
    assert page.locator(".fault[open]").count() == 1


def test_the_report_shows_expected_curves_drift_and_what_can_be_detected(tmp_path, page):
    scan(page, tmp_path, loads.worn(), "--learn", "21d", "--context", "load")
    assert "filter_dp is rising" in page.locator(".drift").inner_text()
    assert "Trend" in page.locator(".drift .legend").inner_text()
    assert "Expected" in page.locator(".signals .legend").inner_text()
    assert "±" in page.locator(".watched").inner_text()


@pytest.mark.parametrize(
    ("zone", "labels"),
    [
        ("UTC", "00:00 01:00 02:00 03:00 04:00"),
        ("+05:30", "00:00 01:00 02:00 03:00 04:00"),
        ("Europe/London", "00:00 02:00 03:00 04:00 05:00"),
    ],
)
def test_the_reports_axis_is_in_its_zone_while_the_browsers_clocks_change(
    tmp_path, page, zone, labels
):
    frame = noise(250, start="2026-03-29", period="min")
    frame.index = frame.index[:1].tz_localize(zone)[0] + (frame.index - frame.index[0])
    scan(page, tmp_path, frame.tz_localize(None).rename_axis("time"), "--timezone", zone)
    assert zone in page.locator("header").inner_text()
    ticks = page.evaluate("""() => {
      const { start, end } = document.querySelector("article").chart;
      return [...timeTicks(start, end, 5).values()];
    }""")
    assert " ".join(tick[:5] for tick in ticks) == labels


def test_bursts_without_dates_are_drawn_and_not_dated_1970(tmp_path, page):
    frame = noise(4000).reset_index(drop=True)
    frame.insert(0, "time [s]", np.repeat(np.arange(20) * 50_000, 200) + np.tile(range(200), 20))
    frame.iloc[3050:3150, 1] += 20
    said = scan(page, tmp_path, frame)
    assert "1970" not in said + page.locator("main").inner_text()
    assert "8 d 16:20:5" in page.locator(".fault").first.inner_text()
    drawn = page.locator(".signals canvas").first.evaluate(BLUE_COLUMNS)
    assert np.count_nonzero(np.diff(sorted(drawn)) > 0.02) == 19

import csv

import pytest

from tests.helpers import metrics_in
from tests.timbrel.evaluation.conftest import MARKUP, SPEAKER

pytestmark = pytest.mark.slow

DURATIONS = """players => Promise.all(players.map(player => new Promise((resolve, reject) => {
    player.oncanplay = () => resolve(player.duration);
    player.onerror = () => reject(player.src);
    player.preload = "auto";
    player.load();
})))"""
WIDTHS = """images => Promise.all(images.map(image => {
    image.loading = "eager";
    return image.decode().then(() => image.naturalWidth);
}))"""


@pytest.fixture
def page(browser, report):
    """Every test also fails on a console error, or on a request that leaves the report's folder."""
    context = browser.new_context(offline=True)
    page, problems, own = context.new_page(), [], (f"{report.folder.as_uri()}/", "data:", "blob:")
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", lambda one: problems.append(one))
    page.on("request", lambda request: request.url.startswith(own) or problems.append(request.url))
    page.goto((report.folder / "report.html").as_uri())
    yield page
    context.close()
    assert problems == []


def order(page):
    return page.eval_on_selector_all("#table-seen tbody th", "cells => cells.map(cell => cell.dataset.name)")


def test_a_heading_sorts_best_first_and_then_the_reverse_with_blanks_last(page, report):
    figures = metrics_in(report.folder)["groups"]["seen"]["figures"]
    best_first = sorted(figures.keys() - {"target"}, key=lambda name: figures[name]["mcd"]["mean"])
    for expected in (best_first, best_first[::-1]):
        page.click("#table-seen button:has-text('MCD')")
        assert order(page) == [*expected, "target"]
    page.click("#table-seen button:has-text('Predicted MOS')")
    assert order(page) == sorted(figures, key=lambda name: -figures[name]["naturalness"]["mean"])


def test_every_sound_and_picture_decodes(page):
    durations, widths = (
        page.eval_on_selector_all("#sentences audio", DURATIONS),
        page.eval_on_selector_all("img", WIDTHS),
    )
    assert len(durations) == 15 and all(1 < seconds < 10 for seconds in durations)
    assert len(widths) > 15 and min(widths) > 100
    assert page.locator("#speed img").count() >= 2 and page.locator("#learning img").count() == 1


def test_names_and_transcripts_stay_text(page, report):
    assert page.inner_text("h1") == report.name and page.title() == f"Timbrel: {report.name}"
    sentences = page.text_content("#sentences")
    assert MARKUP in sentences and SPEAKER in sentences and page.locator("img[src=x]").count() == 0


@pytest.mark.parametrize("loses_storage", [False, True])
def test_votes_are_blind_outlast_a_reload_and_download_with_who_was_who(page, report, loses_storage):
    page.select_option("#question", "similarity")
    played = []
    for choice in ("a", "tie", "b"):
        assert len(page.eval_on_selector_all("#trial audio", DURATIONS)) == 3
        assert "knn" not in page.inner_text("#trial") + page.inner_text("#status")
        played.append("knn" if "/knn/" in page.get_attribute("#play-a", "src") else report.name)
        page.click(f"[data-vote={choice}]")
    assert "No match of this kind is left" in page.inner_text("#status")
    if loses_storage:
        page.evaluate("localStorage.clear()")
    page.reload()
    page.click("#start")
    page.select_option("#question", "naturalness")
    page.click("[data-vote=a]")
    page.click("#undo")
    with page.expect_download() as download:
        page.click("#download")
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        votes = list(csv.DictReader(file))
    assert [vote["a"].lstrip("'") for vote in votes] == played and {vote["pair"] for vote in votes} == {"1", "2", "3"}
    assert [vote["winner"] for vote in votes] == [votes[0]["a"], "", votes[2]["b"]]
    assert all({vote["a"], vote["b"]} == {"knn", f"'{report.name}"} for vote in votes)
    assert {vote["target"] for vote in votes} == {"john", f"'{SPEAKER}"}


@pytest.mark.parametrize("width", [360, 1366])
def test_the_page_is_no_wider_than_the_screen(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.click("#start")
    page.eval_on_selector_all("details", "all => all.forEach(one => one.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width

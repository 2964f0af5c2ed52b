"""A user's jobs from end to end, in Chromium. STUDIO_SCREENSHOTS names a folder for pictures of each state."""

import os
import re
import shutil
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import soundfile
from playwright.sync_api import expect

from tests.helpers import demo_path, load, names_in
from tests.processes import wait_until
from tests.timbrel.web.conftest import TINY
from util.audio.reader import read_audio

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)> & é"
UNLABELLED = """() => [...document.querySelectorAll("input, select, textarea, button, audio, meter, progress, img")]
    .filter(one => !(one.ariaLabel || one.labels?.length || one.textContent || one.hasAttribute("alt")))
    .map(one => one.outerHTML)"""
expect.set_options(timeout=120_000)


@pytest.fixture
def page(browser, studio):
    """Every test also fails on a script's error, a dialog, or a request to any other place."""
    context = browser.new_context(viewport={"width": 1180, "height": 760})
    page, problems = context.new_page(), []
    page.on("pageerror", problems.append)
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
    context.on(
        "request",
        lambda request: request.url.startswith((studio.origin, "blob:", "data:")) or problems.append(request.url),
    )
    page.goto(studio.address)
    yield page
    context.close()
    assert problems == []


def look(page, name):
    """Each state has labelled controls and no flags, and fits a phone."""
    assert page.evaluate(UNLABELLED) == []
    assert not re.search(r"\s--\w", " ".join(page.locator(".error, .warn").all_inner_texts()))
    for width, scheme in ((375, "dark"), (1180, "light")):
        page.set_viewport_size({"width": width, "height": 760})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if folder := os.environ.get("STUDIO_SCREENSHOTS"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(folder, f"{name}-{scheme}.png"), full_page=True)


def press(page, name):
    """From the keyboard."""
    page.get_by_role("button", name=name, exact=True).first.press("Enter")


def go(page, section):
    page.get_by_role("navigation").get_by_role("link", name=section).press("Enter")
    expect(page.get_by_role("heading", name=section, level=1)).to_be_visible()


def record(page):
    press(page, "Record")
    page.wait_for_function("() => document.querySelector('meter').value > -30")
    page.wait_for_timeout(2000)
    press(page, "Stop recording")


def plays(player):
    return player.evaluate("async one => { await one.play(); one.pause(); return one.duration; }")


@pytest.fixture
def voices(studio, live_run):
    """A run as a terminal leaves it."""
    if not (studio.folder / "exp/live/duo").exists():
        studio.add(live_run, "exp/live/duo")


def test_the_empty_studio_offers_the_demo(page, studio):
    expect(page.get_by_text("No voices yet")).to_be_visible()
    assert "token" not in page.url
    look(page, "empty")
    for section in ("Convert", "Live", "Compare"):
        go(page, section)
        expect(page.get_by_role("link", name="Make a voice")).to_be_visible()
    go(page, "Voices")
    press(page, "Train the demo")
    expect(page.get_by_text("Preparing the recordings")).to_be_visible()
    look(page, "preparing")
    press(page, "Stop")
    expect(page.get_by_role("button", name="Continue")).to_be_visible()
    shutil.rmtree(studio.folder / "exp", ignore_errors=True)


def test_the_browser_is_opened_with_no_secret_on_its_command_line(browser, spawn, tmp_path):
    (program := tmp_path / "browser").write_text('#!/bin/sh\necho "$@" > "$0.tmp" && mv "$0.tmp" "$0.words"\n')
    program.chmod(0o700)
    spawn("-m", "timbrel", "studio", tmp_path / "a b", "--port", 0, BROWSER=program)
    wait_until((words := tmp_path / "browser.words").exists)
    own = tmp_path / "a b" / ".studio"
    assert (own / "token").read_text() not in words.read_text()
    assert {path.stat().st_mode & 0o077 for path in own.iterdir()} == {0}
    with browser.new_context() as context:
        (page := context.new_page()).goto(words.read_text().strip())
        expect(page.get_by_text("No voices yet")).to_be_visible()


def test_another_port_of_the_host_gets_nothing_from_the_browser(browser, studio):
    heard = []

    class Neighbour(SimpleHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers)
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as server, browser.new_context() as context:
        (tab := context.new_page()).goto(f"{studio.address}#compare")
        expect(tab.get_by_role("heading", name="Compare", level=1)).to_be_visible()  # the API has answered
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for path in ("/", "/api/v1/voices", "/links/"):
            tab.goto(f"http://127.0.0.1:{server.server_port}{path}")
        assert tab.evaluate("[document.cookie, localStorage.length]") == ["", 0]
        server.shutdown()
    assert len(heard) >= 3 and not any("Cookie" in one or "Authorization" in one for one in heard)


def test_a_page_without_the_token_says_where_it_is(browser, studio):
    with browser.new_context() as context:
        (page := context.new_page()).goto(studio.origin)
        expect(page.get_by_role("alert")).to_contain_text("Open the whole address")


def test_a_voice_is_made_through_a_reload_and_a_restart_and_compared(page, studio, tmp_path):
    go(page, "New voice")
    page.get_by_label("Whose voice is it?").fill(MARKUP)
    (folder := tmp_path / "takes").mkdir()
    for number in range(1, 25):
        shutil.copy(demo_path("cori", number), folder)
    (folder / "broken.wav").write_text("no audio")
    (folder / "notes.docx").write_text("no audio")
    page.get_by_label("Choose a folder").set_input_files(folder)
    expect(page.get_by_text("in 24 recordings")).to_be_visible()
    expect(page.get_by_text("notes.docx is no audio")).to_be_visible()
    expect(page.get_by_role("row", name="broken.wav")).to_contain_text("damaged")
    page.get_by_text("Or record now").click()
    sentence = page.locator(".sentence").inner_text()
    record(page)
    expect(page.get_by_text("in 25 recordings")).to_be_visible()
    assert page.locator(".sentence").inner_text() != sentence

    page.reload()
    expect(page.get_by_text("too little for a good voice")).to_be_visible()
    page.get_by_text("Advanced").click()
    page.get_by_label("Name of the run").fill("anna")
    page.get_by_label("Overrides").fill("\n".join([*TINY, "show_freq=10", "valid_freq=25 steps"]))
    press(page, "Train the voice")
    expect(page.get_by_role("alert")).to_contain_text("Confirm")
    page.get_by_label("This is my own voice").check()
    command = page.locator("pre").inner_text()
    look(page, "new")
    press(page, "Train the voice")
    expect(page.get_by_role("button", name="Play step 50")).to_be_visible()
    assert command == studio.api.get("jobs").json()[0]["command"]

    studio.kill()
    expect(page.locator("#offline")).to_be_visible()
    look(page, "offline")
    studio.start()
    expect(page.locator("#offline")).to_be_hidden()
    page.reload()
    expect(page.get_by_text(re.compile("Training, about .* left"))).to_be_visible()
    assert plays(page.get_by_label("The converted sentence")) > 1
    page.wait_for_function("() => document.querySelector('figure img').naturalWidth > 300")
    look(page, "training")

    def stopped_at():
        press(page, "Stop")
        expect(page.get_by_role("button", name="Continue")).to_be_visible()
        checkpoints = map(load, (studio.folder / "exp/voice/anna/ckpt").glob("*.pth"))
        last = max(checkpoints, key=lambda one: one["iters"])
        expect(page.get_by_text(f"Step {last['iters']},")).to_be_visible()
        return last["iters"], last["config"]["max_minutes"]

    steps, minutes = stopped_at()
    for name in ("Continue", "Train ten minutes more"):
        press(page, name)
        expect(page.get_by_text(f"Step {steps},")).to_be_hidden()
        before, (steps, limit) = steps, stopped_at()
        assert steps > before and (limit == minutes if name == "Continue" else 10 < limit < 14)

    go(page, "Compare")
    page.get_by_label("anna").check()
    page.get_by_label("Sentences").fill("2")
    press(page, "Evaluate")
    expect(page.get_by_role("link", name="Open the report").or_(page.locator(".error"))).to_be_visible()
    look(page, "compare")
    with page.expect_popup() as report:
        page.get_by_role("link", name="Open the report").click(timeout=1000)
    expect(report.value.get_by_text("voice-anna").first).to_be_attached()
    assert plays(report.value.locator("audio[src]").first) > 1
    go(page, "Voices")
    expect(page.get_by_role("article").filter(has_text="exp/voice/anna")).to_contain_text(MARKUP)


def test_a_voice_is_heard_exported_imported_renamed_deleted_and_brought_back(page, studio, voices, tmp_path):
    card = page.get_by_role("article").filter(has_text="exp/live/duo")
    expect(card).to_contain_text("john, ljspeech · 48 kHz · trained")
    assert plays(card.get_by_label("A sample")) > 1
    with page.expect_download() as download:
        press(card, "Export")
    download.value.save_as(file := tmp_path / download.value.suggested_filename)
    page.get_by_label("Voice file").set_input_files(file)
    card = page.get_by_role("article").filter(has_text="voices/")
    press(card, "Rename")
    page.get_by_label("New name").fill(MARKUP)
    page.keyboard.press("Enter")
    expect(card.get_by_role("heading")).to_have_text(MARKUP)
    (tmp_path / "cut.safetensors").write_bytes(file.read_bytes()[:-5])
    page.get_by_label("Voice file").set_input_files(tmp_path / "cut.safetensors")
    expect(page.get_by_role("alert")).to_contain_text("cut.safetensors: it is cut short")
    look(page, "voices")
    press(card, "Delete")
    expect(card).to_be_hidden()
    assert names_in(studio.folder / "voices") == []
    press(page, "Undo")
    expect(card).to_be_visible()
    assert (studio.folder / "voices" / f"{MARKUP}.safetensors").read_bytes() == file.read_bytes()


def test_files_are_converted_heard_side_by_side_and_stay_listed(page, studio, voices, tmp_path):
    page.goto(f"{studio.origin}/#convert/exp%2Flive%2Fduo")
    (tmp_path / "bad.mp3").write_text("no audio")
    page.get_by_label("Choose files").set_input_files([demo_path("cori", 1), tmp_path / "bad.mp3"])
    record(page)
    expect(page.get_by_text(re.compile(r"bad.mp3, recording "))).to_be_visible()
    page.get_by_label("Speaker").select_option("ljspeech")
    press(page, "Convert")
    expect(page.get_by_role("button", name="Cancel")).to_be_visible()
    look(page, "converting")
    with page.expect_download(timeout=120_000) as download:
        page.get_by_role("link", name="Download all").click(timeout=120_000)
    with zipfile.ZipFile(download.value.path()) as archive:
        assert len(archive.namelist()) == 2
        seconds = soundfile.info(archive.open("demo_001.wav")).duration
    assert seconds == pytest.approx(read_audio(demo_path("cori", 1)).seconds, abs=1e-3)
    expect(page.get_by_text("Cannot use bad.mp3: it is damaged")).to_be_visible()

    player = page.get_by_label("demo_001.wav")
    plays(player)
    player.evaluate("one => { one.currentTime = 1.25; }")
    press(page, "Hear the source")
    page.wait_for_function(
        "one => one.currentSrc.startsWith('blob:') && one.currentTime === 1.25", arg=player.element_handle()
    )
    page.wait_for_function("() => document.querySelector('.spectrogram img').naturalWidth > 300")
    look(page, "converted")
    page.reload()  # the source was only in the page
    assert plays(player) > 1
    expect(page.get_by_role("button", name="Hear the source")).to_have_count(0)

    page.get_by_label("Choose files").set_input_files(demo_path("cori", 2))
    press(page, "Convert")
    press(page, "Cancel")
    expect(page.get_by_role("article").first).to_contain_text("Cancelled")
    expect(page.get_by_role("article")).to_have_count(2)


def test_the_microphone_is_converted_live_until_the_server_goes(page, studio, voices):
    go(page, "Live")
    sent = []
    page.on(
        "websocket", lambda socket: socket.on("framesent", lambda frame: isinstance(frame, str) and sent.append(frame))
    )
    press(page, "Start")
    speaking = "() => document.querySelectorAll('meter')[1].value > -30"
    page.wait_for_function(speaking, timeout=120_000)
    expect(page.get_by_label("Delay")).to_have_text(re.compile(r"^[1-4]\d\d ms$"))
    expect(page.get_by_label("Dropouts")).to_have_text(re.compile(r"^\d+$"))
    assert page.get_by_label("Microphone", exact=True).locator("option").count() > 1
    page.get_by_label("Speaker").select_option("ljspeech")
    page.get_by_label("Pitch shift").press("ArrowRight")
    look(page, "live")
    assert '"speaker":"ljspeech","pitch":"target+1"' in sent[-1]
    expect(page.get_by_role("alert")).to_have_count(0)
    studio.kill()
    expect(page.get_by_role("alert")).to_contain_text("connection to the studio was lost")
    studio.start()
    press(page, "Start")
    page.wait_for_function(speaking, timeout=120_000)

"""Reaching the page, looking after voices, and converting."""

import io
import re
import shutil
import threading
import zipfile
from contextlib import closing
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from tests.helpers import demo_path, names_in
from tests.processes import wait_until
from tests.timbrel.conversion.mixtures.test_speakers import talk, written
from tests.timbrel.conversion.sounds import likeness
from tests.timbrel.web.conftest import Studio
from tests.timbrel.web.pages import MARKUP, drop, go, look, plays, press, record
from tests.videos import make_video
from util.audio.reader import read_audio

pytestmark = pytest.mark.slow


@pytest.fixture
def voices(studio, live_run):
    """A run as a terminal leaves it."""
    if not (studio.folder / "exp/live/duo").exists():
        studio.add(live_run, "exp/live/duo")


def test_the_empty_studio_offers_the_demo(page, studio):
    go(page, "Compare")
    expect(page.get_by_role("link", name="Make a voice")).to_be_visible()
    go(page, "Voices")
    press(page, "Train the demo")
    expect(page.get_by_text("Preparing the recordings")).to_be_visible()
    look(page, "preparing")
    press(page, "Stop")
    expect(page.get_by_role("button", name="Start again")).to_be_visible()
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


@pytest.mark.parametrize("path", ["/", "/?token=old", "/links/old/jobs"])
def test_a_page_without_the_token_says_where_it_is(browser, studio, path):
    with browser.new_context() as context:
        (page := context.new_page()).goto(studio.origin + path)
        expect(page.get_by_role("alert")).to_contain_text("Open the whole address")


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
    card.get_by_role("button", name="Delete").dblclick(delay=150)
    expect(card).to_be_hidden()
    assert names_in(studio.folder / "voices") == [] and len(studio.api.get("trash").json()) == 1
    press(page, "Undo")
    expect(card).to_be_visible()
    assert (studio.folder / "voices" / f"{MARKUP}.safetensors").read_bytes() == file.read_bytes()
    for action, left in (("Restore", 1), ("Empty the trash", 0)):
        press(card, "Delete")
        page.get_by_text("Trash (1)").click()
        press(page, action)
        expect(page.get_by_text("Trash (1)")).to_be_hidden()
        expect(card).to_have_count(left)
    assert not (studio.folder / ".studio/trash").exists()
    expect(page.get_by_text("Deleted ").or_(page.get_by_text("Imported "))).to_have_count(0)


def test_files_are_converted_heard_side_by_side_and_stay_listed(page, studio, voices, tmp_path):
    page.goto(f"{studio.origin}/#convert/exp%2Flive%2Fduo")
    (tmp_path / "bad.mp3").write_text("no audio")
    page.get_by_label("Choose files").set_input_files([demo_path("cori", 1), tmp_path / "bad.mp3"])
    record(page)
    expect(page.get_by_text("bad.mp3, recording ")).to_be_visible()
    page.get_by_label("Speaker").select_option("ljspeech")
    page.get_by_label("Formant shift").evaluate("one => { one.value = 1; }")
    go(page, "Voices")
    go(page, "Convert")
    press(page, "Convert")
    expect(page.get_by_role("button", name="Cancel", exact=True)).to_be_visible()
    look(page, "converting")
    with page.expect_download(timeout=120_000) as download:
        page.get_by_role("link", name="Download all").click(timeout=120_000)
    with zipfile.ZipFile(download.value.path()) as archive:
        assert len(archive.namelist()) == 2
        seconds = soundfile.info(archive.open("demo_001.wav")).duration
    assert seconds == pytest.approx(read_audio(demo_path("cori", 1)).seconds, abs=1e-3)
    expect(page.get_by_text("Cannot use bad.mp3: it is damaged")).to_be_visible()
    for told in ("3 files as duo: ljspeech", "1 of 3 failed", "Formants +1 semitone"):
        expect(page.get_by_role("article").first).to_contain_text(told)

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

    record(page)
    expect(take := page.get_by_role("group").get_by_text(re.compile(r"^recording [^,]*$"))).to_be_visible()
    press(page, "Convert")
    press(page, "Cancel")
    expect(page.get_by_role("article").first).to_contain_text("Cancelled")
    page.get_by_label("Choose files").set_input_files(demo_path("cori", 2))
    expect(take).to_be_hidden()
    page.reload()  # a take that was never converted comes back, and one that was does not
    expect(take).to_be_visible()


def test_a_dropped_video_stays_one_under_its_whole_name_and_the_format_is_remembered(page, studio, voices, tmp_path):
    page.goto(f"{studio.origin}/#convert/exp%2Flive%2Fduo")
    page.get_by_text("More", exact=True).click()
    page.get_by_label("Audio format").select_option("flac")
    page.reload()
    expect(page.get_by_label("Audio format")).to_have_value("flac")
    drop(
        page,
        video := make_video(tmp_path / f"{120 * 'W'}.mp4", tracks=[read_audio(demo_path("cori", 1)).at_rate(48000)]),
    )
    press(page, "Convert")
    card = page.get_by_role("article").filter(has_text=video.name)
    with page.expect_download() as download:
        card.get_by_role("link", name="Download").click()
    look(page, "video")
    with av.open(download.value.path()) as result:
        assert download.value.suggested_filename == video.name and result.streams.video and result.streams.audio


def test_the_form_is_locked_during_an_upload_and_an_edited_file_is_named_as_such(page, studio, tmp_path):
    go(page, "Convert")
    page.get_by_label("Choose files").set_input_files(shutil.copy(demo_path("cori", 1), tmp_path / "take.opus"))
    expect(page.get_by_text("take.opus")).to_be_visible()
    studio.server.suspend()
    try:
        press(page, "Convert")
        expect(page.get_by_label("Pitch shift")).to_be_disabled()
        press(page, "Cancel the upload")
        expect(page.get_by_label("Pitch shift")).to_be_enabled()
    finally:
        studio.server.resume()
    page.wait_for_timeout(1100)  # a file's time may be compared in whole seconds
    shutil.copy(demo_path("cori", 2), tmp_path / "take.opus")
    press(page, "Convert")
    expect(page.get_by_role("alert")).to_contain_text("take.opus has been changed")


def test_each_person_is_shown_played_and_given_a_voice_or_left(page, studio, voices, diarizer, tmp_path):
    wave, turns = talk(*["ljspeech", "john", "cori"] * 2)
    go(page, "Convert")
    drop(page, written(tmp_path / "show.wav", wave))
    press(page, "Who speaks when")
    expect(page.get_by_role("heading", name="3 speakers")).to_be_visible()
    assert plays(page.get_by_label("The speech of Person 2")) > 3
    press(page, "Convert")
    expect(page.get_by_role("alert")).to_contain_text("at least one")
    page.get_by_label("The voice of Person 1").select_option(label="duo: john")
    page.get_by_label("The voice of Person 3").select_option(label="Ready voices: bass")
    press(page, "Convert")
    card = page.get_by_role("article").filter(has_text="show.wav with duo: john and Ready voices: bass")
    expect(card.get_by_role("link", name="Download")).to_be_visible()
    look(page, "speakers")
    found, _ = soundfile.read(
        io.BytesIO(studio.api.get(f"jobs/{studio.api.get('jobs').json()[0]['id']}/results/show.wav").content)
    )
    assert [likeness(found[one], wave[one]) > 0.9 for one in turns] == [False, True, False] * 2
    assert all(
        likeness(found[one], wave[one]) < 0.3 < np.std(found[one]) / np.std(wave[one])
        for one in turns[::3] + turns[2::3]
    )


def test_a_studio_on_another_address_of_this_computer_works_and_answers_only_there(browser, tmp_path):
    with closing(Studio(tmp_path, "--host", "127.0.0.2")) as studio, browser.new_context() as context:
        assert studio.address.startswith("http://127.0.0.2:")
        (page := context.new_page()).goto(studio.address)
        expect(page.get_by_text("No voices yet")).to_be_visible()
        assert [one.laddr.ip for one in studio.server.net_connections() if one.status == "LISTEN"] == ["127.0.0.2"]

"""Live conversion on the page, between the devices of a real sound server."""

import re
import threading
import time
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.processes import wait_until
from tests.timbrel.web.pages import go, hears, look, press

pytestmark = pytest.mark.slow


def start(page):
    press(page, "Start")
    hears(page, "The voice's level")


@contextmanager
def slowed(process):
    """The process runs for a tenth of the time."""
    has_ended = threading.Event()

    def throttle():
        while not has_ended.wait(0.01):
            process.suspend()
            time.sleep(0.09)
            process.resume()

    (thread := threading.Thread(target=throttle)).start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()


def test_the_stream_goes_on_off_its_screen_and_under_overload_until_the_server_goes(page, studio, sound, finished_runs):
    studio.add(finished_runs["vits"], "exp/vits/slow")
    go(page, "Live")
    expect(page.get_by_text("slow: its content encoder is not causal")).to_be_visible()
    start(page)
    expect(page.get_by_label("Delay")).to_have_text(re.compile(r"^\d{2,3} ms$"))
    look(page, "live")
    go(page, "Voices")
    expect(page.get_by_role("link", name="Streaming")).to_be_visible()
    assert sound.hears_speech("ear", 30)
    go(page, "Live")
    with slowed(studio.server):
        expect(page.get_by_text("too slow for live conversion")).to_be_visible()
        assert sound.hears_speech("ear", 30)
    expect(page.get_by_role("alert")).to_have_count(0)
    studio.kill()
    expect(page.get_by_role("alert")).to_contain_text("connection to the studio was lost")
    studio.start()
    start(page)


def test_a_cable_is_remembered_and_never_becomes_the_loudspeaker(page, sound):
    cable = sound.add_output("cable")
    go(page, "Live")
    start(page)
    page.get_by_label("Speaker").select_option("alto")
    page.get_by_label("Pitch shift").press("ArrowRight")
    page.get_by_label("Output").select_option(label="cable")
    assert sound.hears_speech("cable", 60)
    press(page, "Stop")
    expect(page.get_by_role("button", name="Start")).to_be_visible()
    page.reload()
    start(page)
    assert [page.get_by_label(one).input_value() for one in ("Speaker", "Pitch shift")] == ["alto", "1"]
    assert sound.hears_speech("cable", 30) and not sound.hears_speech("ear", 3)
    sound.control("unload-module", cable)
    expect(page.get_by_role("alert")).to_contain_text(re.compile("cable is not connected|output is gone"))
    press(page, "Start")
    expect(page.get_by_role("alert")).to_contain_text("cable is not connected")
    assert not sound.hears_speech("ear", 2)


def test_a_microphone_may_change_its_rate_and_is_missed_when_it_is_unplugged(page, sound):
    modules = [sound.add_microphone("headset", 44100)]
    go(page, "Live")
    start(page)
    page.get_by_label("Microphone", exact=True).select_option(label="headset")

    wait_until(lambda: page.evaluate("1") and sound.recordings_of("headset"))
    expect(page.get_by_text("Speak now")).to_be_visible()
    if page.context.browser.browser_type.name == "chromium":  # Firefox forbids moving its stream
        modules.append(sound.add_microphone("narrow", 16000))
        sound.control("move-source-output", sound.recordings_of("headset")[-1], "narrow")
        page.wait_for_timeout(1000)
    assert sound.hears_speech("ear", 30)
    for module in reversed(modules):
        sound.control("unload-module", module)
    expect(page.get_by_role("alert")).to_contain_text(re.compile("microphone is gone|headset is not connected"))
    headset = sound.add_microphone("headset", 16000)  # as when Bluetooth changes its profile
    start(page)
    assert sound.hears_speech("ear", 30) and sound.recordings_of("headset")
    sound.control("unload-module", headset)  # the other browser has the same sound server

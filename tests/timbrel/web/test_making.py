"""Making a voice on the page."""

import re
import shutil
import threading
import unicodedata
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from playwright.sync_api import expect

from tests.helpers import demo_path, load, names_in
from tests.processes import wait_until
from tests.timbrel.conversion.mixtures.test_speakers import talk, written
from tests.timbrel.web.conftest import TINY, Studio
from tests.timbrel.web.pages import MARKUP, begin_take, drop, go, hears, look, plays, press, record

pytestmark = pytest.mark.slow
in_one_browser = pytest.mark.parametrize("browser", ["chromium"], indirect=True)  # for what the server decides


def named(page, name):
    page.get_by_label("Whose voice is it?").fill(name)


def test_a_newcomer_tries_a_ready_voice_and_then_makes_hears_and_uses_their_own(page, studio):
    expect(page.get_by_text("No voices yet")).to_be_visible()
    assert "token" not in page.url and plays(page.get_by_label("A sample of Ready voices")) > 1
    look(page, "empty")
    go(page, "New voice")
    drop(page, demo_path("cori", 1), demo_path("cori", 2))
    expect(page.get_by_text("in 2 recordings")).to_be_visible()
    named(page, "Anna")
    press(page, "Make the voice")
    expect(page.get_by_role("alert")).to_contain_text("Confirm")
    page.get_by_label("This is my own voice").check()
    page.get_by_role("button", name="Make the voice").dblclick()
    expect(page.get_by_text("Anna is ready")).to_be_visible()
    assert plays(page.get_by_label("A sample of Anna")) > 1 and len(studio.api.get("jobs").json()) == 1
    look(page, "made")
    named(page, "Ben")
    expect(page.get_by_label("This is my own voice")).not_to_be_checked()
    page.goto(f"{studio.origin}/#new/My%20voice")
    page.reload()
    page.get_by_role("link", name="Talk through it").click()
    expect(page.get_by_label("Voice", exact=True)).to_have_value("voices/Anna.safetensors")
    press(page, "Start")
    hears(page, "The voice's level")


def test_every_refused_file_is_named_and_recordings_play(page, studio, tmp_path):
    go(page, "New voice")
    named(page, long := MARKUP + 80 * "W")
    (folder := tmp_path / "takes").mkdir()
    shutil.copy(demo_path("cori", 1), folder)
    for name in ("broken.wav", "notes.docx", "cover.png"):
        (folder / name).write_text("no audio")
    drop(page, *folder.iterdir())
    expect(page.get_by_text("in 1 recording")).to_be_visible()
    assert all(f"{name} is no audio" in page.get_by_role("alert").inner_text() for name in ("notes.docx", "cover.png"))
    expect(page.get_by_role("row", name="broken.wav")).to_contain_text("damaged")
    press(page, "Play demo_001.opus")
    expect(page.get_by_label("The recording", exact=True)).to_be_visible()
    assert plays(page.get_by_label("The recording", exact=True)) > 1 and long in studio.api.get("recordings").json()
    named(page, "Someone else")
    expect(page.get_by_role("button", name=long)).to_be_visible()
    look(page, "long name")


def test_a_take_outlasts_a_failed_upload_a_reload_and_leaving_the_screen(page, studio):
    go(page, "New voice")
    named(page, "Ben")
    (folder := studio.folder / "recordings" / "Ben").parent.mkdir(exist_ok=True)
    folder.touch()  # which is in the way
    record(page)
    expect(page.get_by_text("A take for Ben has not been sent")).to_be_visible()
    look(page, "unsent")
    folder.unlink()
    page.reload()
    named(page, "Anna")  # the take stays Ben's
    press(page, "Send again")
    expect(page.get_by_text("has not been sent")).to_be_hidden()
    named(page, "Ben")
    expect(page.get_by_text("in 1 recording")).to_be_visible()
    begin_take(page)
    go(page, "Voices")
    wait_until(lambda: page.evaluate("1") and len(list(folder.glob("recording *"))) == 2)
    assert all(one["seconds"] > 1 for one in studio.api.get("recordings/Ben").json()["files"])


def test_one_person_is_kept_of_an_interview_in_a_folder_with_a_decomposed_accent(page, studio, diarizer):
    (folder := studio.folder / "recordings" / unicodedata.normalize("NFD", "José")).mkdir(parents=True)
    written(folder / "interview.wav", talk("cori", "john", "cori", "john")[0])
    go(page, "New voice")
    named(page, "José")
    press(page, "Speakers interview.wav")
    expect(page.get_by_role("heading", name="2 speakers")).to_be_visible()
    press(page.get_by_role("group", name="Person 2"), "Keep only this person")
    expect(page.get_by_role("cell", name="interview.wav", exact=True)).to_be_hidden()
    assert names_in(folder) == ["interview (Person 2).flac"]
    wait_until(lambda: page.evaluate("1") and all(job["kind"] != "speakers" for job in studio.api.get("jobs").json()))


def test_a_voice_is_trained_through_a_restart_under_the_name_shown_and_compared(page, studio):
    (folder := studio.folder / "recordings" / "earlier").mkdir(parents=True)
    for number in range(1, 13):
        shutil.copy(demo_path("cori", number), folder)
    go(page, "New voice")
    named(page, "first")
    press(page, "earlier")
    named(page, "anna")
    expect(page.get_by_text("in 12 recordings")).to_be_visible()
    page.get_by_text("Advanced").click()
    page.get_by_label("Overrides").fill("\n".join([*TINY, "show_freq=10", "valid_freq=25 steps"]))
    page.get_by_label("This is my own voice").check()
    command = page.locator("pre").inner_text()
    look(page, "new")
    press(page, "Train the voice")
    expect(page.get_by_role("button", name="Play step 25")).to_be_visible()
    assert command == studio.api.get("jobs").json()[0]["command"] and "-e anna" in command

    studio.kill()
    expect(page.locator("#offline")).to_be_visible()
    look(page, "offline")
    studio.start()
    expect(page.locator("#offline")).to_be_hidden()
    page.reload()
    expect(page.get_by_text(re.compile("Training, about .* left"))).to_be_visible()
    assert plays(page.get_by_label("The converted sentence")) > 1
    page.wait_for_function("() => document.querySelector('figure img').naturalWidth > 300")

    def stopped_at():
        press(page, "Stop")
        expect(page.get_by_role("button", name="Continue")).to_be_visible()
        checkpoints = {path.name: load(path) for path in (studio.folder / "exp/voice/anna/ckpt").glob("*.pth")}
        last = max(checkpoints.values(), key=lambda one: one["iters"])
        text = page.get_by_text(f"Step {last['iters']},")
        expect(text).to_contain_text(f"The voice uses step {checkpoints['best.pth']['iters']},")
        expect(page.get_by_role("button", name=f"Play step {last['iters']}")).to_be_visible()
        return last["iters"], last["config"]["max_minutes"]

    before, _ = stopped_at()
    press(page, "Train ten minutes more")
    expect(page.get_by_text(f"Step {before},")).to_be_hidden()
    steps, limit = stopped_at()
    assert steps > before and 10 < limit < 14
    expect(page.get_by_text(f"Training on from step {before}")).to_contain_text("the best score was")
    look(page, "training")
    (studio.folder / f"exp/voice/anna/previews/{steps}/converted.wav").unlink()
    page.reload()
    expect(page.get_by_text("converted by the voice as it is now")).to_be_visible()
    assert "/samples/" in page.get_by_label("The converted sentence").get_attribute("src")

    go(page, "Compare")
    page.get_by_label("exp/voice/anna").check()
    page.get_by_label("Sentences").evaluate("one => { one.value = 2; }")  # `fill` appends to a number in Firefox
    page.get_by_role("button", name="Evaluate").dblclick()
    expect(page.get_by_role("link", name="Open the report").or_(page.locator(".error"))).to_be_visible()
    expect(page.get_by_role("article")).to_contain_text("which is synthetic speech")
    look(page, "compare")
    page.goto(studio.origin + page.get_by_role("link", name="Open the report").get_attribute("href"))
    expect(page.get_by_text("voice-anna").first).to_be_attached()
    assert plays(page.locator("audio[src]").first) > 1 and "cori" not in page.content()


class Hub(BaseHTTPRequestHandler):
    """Serves one model's files. Its `mode` is refusing, slow, cut off or whole."""

    def do_HEAD(self, start=0):
        path = self.server.files.get(self.path.rpartition("/")[2]) if "whisper" in self.path else None
        self.send_response(403 if self.server.mode == "refusing" else 404 if not path else 206 if start else 200)
        self.send_header("Content-Length", str(path.stat().st_size - start if path else 0))
        if path:
            self.send_header("X-Repo-Commit", path.parent.name)
            self.send_header("ETag", f'"{path.resolve().name}"')
        self.end_headers()
        return path

    def do_GET(self):
        if not (path := self.do_HEAD(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))):
            return
        with path.open("rb") as file, suppress(ConnectionError):
            file.seek(start)
            while self.server.mode in ("slow", "whole") and (part := file.read(2**22)):
                self.wfile.write(part)
                wait_until(lambda: self.server.mode != "slow" or file.tell() < 3e7)

    def log_message(self, *_):
        pass


@in_one_browser
def test_a_download_that_is_refused_slow_or_cut_off_is_explained_and_then_succeeds(page, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        names, hub.mode = ("config.json", "model.safetensors"), "refusing"
        hub.files = {name: Path(hf_hub_download("openai/whisper-small", name)) for name in names}
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        place = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_CACHE": tmp_path / "models"}
        with closing(Studio(tmp_path, **place, no_proxy="127.0.0.1", HF_TOKEN="")) as studio:
            page.origins.append(studio.origin)
            page.goto(f"{studio.address}#new")
            drop(page, demo_path("cori", 1), demo_path("cori", 2))
            page.get_by_label("This is my own voice").check()
            press(page, "Make the voice")
            expect(page.get_by_role("alert")).to_contain_text("Check the internet connection")
            look(page, "refused")
            hub.mode = "slow"
            press(page, "Make the voice")
            expect(page.get_by_text(re.compile(r"Downloading openai/whisper-small: [23]\d of 967 MB"))).to_be_visible()
            hub.mode = "cut off"
            expect(page.get_by_role("alert")).to_contain_text("Check the internet connection")
            look(page, "cut off")
            hub.mode = "whole"
            press(page, "Make the voice")
            expect(page.get_by_text("My voice is ready")).to_be_visible()
        hub.shutdown()
    shutil.rmtree(tmp_path / "models")

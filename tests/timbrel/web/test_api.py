"""The studio's HTTP API, as another program calls it, and its guards."""

import io
import json
import resource
import secrets
import shutil
import socket
import struct
import subprocess
from contextlib import closing
from pathlib import Path

import av
import httpx
import numpy as np
import pytest
import soundfile
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

import timbrel
from dataset.cache.hashing import hash_file
from tests.helpers import demo_audio, demo_path, load, names_in
from tests.processes import wait_until
from tests.timbrel.web.conftest import TINY, Studio
from timbrel.evaluation.candidate import Candidate, Changes
from timbrel.evaluation.testset.protocol import Selection, build_protocol
from timbrel.web.runs import trend
from timbrel.web.workspace import Workspace
from util.audio.writer import SYNTHETIC_COMMENT, write_audio
from util.errors import Problem

pytestmark = pytest.mark.slow
VOICE = "exp/live/two"


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    with closing(Studio(tmp_path_factory.mktemp("studio"))) as started:
        yield started


@pytest.fixture(scope="module")
def api(studio, live_run):
    studio.add(live_run, VOICE)
    for number in (1, 2):
        assert studio.api.put(
            f"recordings/cori/{number}.opus", content=demo_path("cori", number).read_bytes()
        ).is_success
    return studio.api


def talk(studio, **options):
    return connect(f"ws://127.0.0.1:{studio.port}/api/v1/live{options.pop('query', '')}", proxy=None, **options)


def test_every_route_needs_the_token(studio, api):
    routes = [(method, path) for path, methods in api.get("openapi.json").json()["paths"].items() for method in methods]
    assert len(routes) > 15
    for wrong in ({}, {"token": studio.token[:-1]}):
        with httpx.Client(trust_env=False, params=wrong) as stranger:
            for method, path in [*routes, ("get", "/api/v1/openapi.json"), ("get", "/links/x/voices")]:
                assert stranger.request(method, studio.origin + path).status_code == 401
            assert stranger.get(studio.origin).status_code == (401 if wrong else 200)
    with pytest.raises(InvalidStatus):
        talk(studio)


def test_a_link_needs_both_its_path_and_its_cookie_and_only_reads(studio, api):
    reply = api.get("voices")
    link, cookie = studio.origin + reply.headers["timbrel-links"], {"Cookie": reply.headers["set-cookie"].split(";")[0]}
    assert httpx.get(f"{link}voices", headers=cookie, trust_env=False).json() == reply.json()
    for method, address, headers in [
        ("GET", f"{link}voices", {}),
        ("GET", f"{studio.origin}/links/{'0' * 32}/voices", cookie),
        ("GET", f"{studio.origin}/api/v1/voices", cookie),
        ("DELETE", f"{link}trash", cookie),
    ]:
        assert httpx.request(method, address, headers=headers, trust_env=False).status_code == 401


def test_a_token_that_an_earlier_release_gave_away_is_replaced_once(tmp_path):
    (workspace := Workspace(tmp_path)).own.mkdir()
    (workspace.own / "token").write_text(old := secrets.token_urlsafe(32))
    assert old != workspace.token() == workspace.token()


def test_another_host_or_origin_is_refused_even_with_the_token(studio, api):
    for headers in (
        {"Host": "rebound.test"},
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert api.get("voices", headers=headers).status_code == 403
    assert api.get("voices", headers={"Host": f"localhost:{studio.port}"}).is_success
    with pytest.raises(InvalidStatus):
        talk(studio, query=f"?token={studio.token}", origin="http://other.test")
    listening = [one for one in studio.server.net_connections() if one.status == "LISTEN"]
    assert [one.laddr.ip for one in listening] == ["127.0.0.1"]


def test_no_path_leaves_the_folder(studio, api):
    outside = studio.folder.parent / "outside"
    outside.mkdir()
    (outside / "secret.safetensors").write_text("secret")
    (studio.folder / "link").symlink_to(outside)
    (studio.folder / "recordings" / "link").symlink_to(outside)
    for place in ("..%2Foutside", "%2E%2E/outside", "link", str(outside).replace("/", "%2F")):
        for method, route in [
            ("GET", "exports"),
            ("DELETE", "voices"),
            ("DELETE", "recordings/cori"),
            ("GET", "jobs/x"),
        ]:
            assert api.request(method, f"{route}/{place}/secret.safetensors").is_client_error
        assert api.put(f"recordings/{place}/new.wav", content=b"x").is_client_error
    assert api.get("exports/.studio/token").is_client_error
    assert api.patch(f"voices/{VOICE}", json={"name": "../../../outside/x"}).is_client_error
    order = {"kind": "train", "recordings": "cori", "name": "a", "consent": True}
    for override in (f"dump_dir={outside}", "dump_dir=../outside", "data=[link]", '{"sources": "~"}', "-l=../outside"):
        assert api.post("jobs", json={**order, "overrides": [override]}).status_code == 400
    assert names_in(outside) == ["secret.safetensors"] and api.get("jobs").json() == []


def test_a_bad_order_is_refused_in_words(api):
    order = {"kind": "train", "recordings": "cori", "name": "a", "consent": True}
    for change, words in [
        ({"consent": False}, "Confirm"),
        ({"config": "vitz"}, "Did you mean 'vits'"),
        ({"minutes": -1}, "Minutes"),
        ({"overrides": ["batch_sise=2"]}, "batch_size"),
        ({"name": "two", "config": "live"}, "already"),
        ({"recordings": "nobody"}, "not there"),
    ]:
        assert words in api.post("jobs", json={**order, **change}).json()["error"]


def test_an_upload_past_the_limit_or_the_disk_is_refused_and_leaves_nothing(studio, api):
    with socket.create_connection(("127.0.0.1", studio.port)) as raw:
        head = f"PUT /api/v1/recordings/cori/big.wav?token={studio.token} HTTP/1.1\r\nHost: localhost\r\n"
        raw.sendall(f"{head}Content-Length: 8000000001\r\n\r\n".encode())
        assert b" 413 " in raw.recv(4096)
    server = studio.server
    before = server.rlimit(resource.RLIMIT_FSIZE)
    server.rlimit(resource.RLIMIT_FSIZE, (10_000, before[1]))
    reply = api.put("recordings/cori/big.wav", content=bytes(50_000))
    server.rlimit(resource.RLIMIT_FSIZE, before)
    assert reply.status_code == 507 and "disk is full" in reply.json()["error"]
    assert api.put("recordings/cori/1.opus", content=b"other").status_code == 409
    assert names_in(studio.folder / "recordings" / "cori") == ["1.opus", "2.opus"]


def test_a_pickle_is_no_voice_and_never_runs(studio, api, tmp_path):
    pickle = f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode()
    for name in ("a.pth", "a.safetensors"):
        assert name in api.put(f"voices/{name}", content=pickle).json()["error"]
    assert not names_in(tmp_path) and [one["id"] for one in api.get("voices").json()] == [VOICE]


def test_jobs_take_turns_and_a_killed_one_frees_the_queue(studio, api):
    order = {"kind": "train", "recordings": "cori", "name": "first", "consent": True, "overrides": TINY}
    training = api.post("jobs", json=order).json()["id"]
    assert api.post("jobs", json=order).status_code == 409
    upload = api.post("uploads/a b.opus", content=demo_path("cori", 3).read_bytes()).json()["id"]
    order = {"kind": "convert", "voice": VOICE, "speaker": "john", "uploads": [upload], "pitch": -2}
    cancelled, wanted = (api.post("jobs", json=order).json()["id"] for _ in range(2))
    wait_until(lambda: api.get(f"jobs/{training}").json()["state"] == "running")
    api.post(f"jobs/{cancelled}/stop")
    assert studio.finished(cancelled)["state"] == "stopped" and api.get(f"jobs/{wanted}").json()["state"] == "queued"
    assert api.delete(f"voices/{VOICE}").status_code == 409

    next(one for one in studio._servers[-1].family() if training in " ".join(one.cmdline())).kill()
    assert "cut off" in studio.finished(training)["error"]
    assert studio.finished(wanted)["results"] == [{"source": "a b.opus", "file": "a b.wav"}]
    found, rate = soundfile.read(io.BytesIO(api.get(f"jobs/{wanted}/results/a b.wav").content))
    expected = timbrel.Converter(studio.folder / VOICE).convert(demo_path("cori", 3), speaker="john", pitch=-2)
    assert rate == expected[1] and np.abs(found - expected[0]).max() < 2e-3
    assert api.get(f"jobs/{wanted}/request.json").status_code == 404


def test_a_job_leaves_nothing_of_its_sources_and_a_preview_has_only_the_synthetic_tag(studio, api, tmp_path):
    with soundfile.SoundFile(source := tmp_path / "talk.flac", "w", 16000, 1) as sound:
        sound.artist = "Anna Witness"
        sound.write(demo_audio("cori", 3).at_rate(16000))
    contents = {"talk.flac": source.read_bytes(), "bad.flac": b"no audio"}
    uploads = [api.post(f"uploads/{name}", content=data).json()["id"] for name, data in contents.items()]
    order = {"kind": "convert", "voice": VOICE, "speaker": "john"}
    done, failed = (api.post("jobs", json={**order, "uploads": [one]}).json()["id"] for one in uploads)
    assert [studio.finished(job)["state"] for job in (done, failed)] == ["done", "failed"]
    previews = studio.folder / ".studio/jobs" / done / "previews"
    assert names_in(previews) == ["0_result.flac", "0_result.png"] and not names_in(studio.folder / ".studio/uploads")
    assert tags_of(api.get(f"jobs/{done}/previews/0_result.flac")) == {"comment": SYNTHETIC_COMMENT}


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs FFmpeg")
def test_any_video_that_timbrel_reads_comes_back_as_a_video(studio, api, tmp_path):
    (cues := tmp_path / "a.srt").write_text("1\n00:00:00,200 --> 00:00:01,000\nHello\n")
    kinds = {"wmv": [], "flv": ["-ar", "22050"], "3gp": ["-c:a", "aac"], "m4v": ["-i", cues, "-c:s", "mov_text"]}
    kinds |= {"mpg": [], "ogv": [], "ts": []}
    uploads = []
    for kind, more in kinds.items():
        inputs = ["-t", "2", "-i", demo_path("cori", 1), "-f", "lavfi", "-i", "testsrc=duration=2:size=176x144"]
        subprocess.run(
            ["ffmpeg", "-v", "error", *inputs, *more, "-pix_fmt", "yuv420p", path := tmp_path / f"a.{kind}"], check=True
        )
        uploads.append(api.post(f"uploads/{path.name}", content=path.read_bytes()).json()["id"])
    job = api.post("jobs", json={"kind": "convert", "voice": VOICE, "speaker": "john", "uploads": uploads}).json()["id"]
    for kind, result in zip(kinds, studio.finished(job)["results"], strict=True):
        assert "file" in result, result
        with av.open(io.BytesIO(api.get(f"jobs/{job}/results/{result['file']}").content)) as video:
            assert video.streams.audio and len(video.streams.subtitles) == (kind == "m4v")
            assert len(list(video.decode(video=0))) == 50, kind


def test_a_kill_is_reported_and_new_recordings_keep_the_best_checkpoint_and_start_a_new_trend(studio, api):
    def add(numbers):
        for number in numbers:
            api.put(f"recordings/john/{number}.opus", content=demo_path("john", number).read_bytes()).raise_for_status()

    def run():
        return api.get(f"runs/{place}").json()

    add(range(1, 4))
    overrides = [*TINY, "valid_previews=0", "split={valid: 0.4, test: 0}", "valid_items=9", "valid_freq=20 steps"]
    order = {"kind": "train", "recordings": "john", "name": "j", "consent": True}
    job = api.post(
        "jobs", json={**order, "overrides": [*overrides, "save_freq=9999 steps", "valid_freq=9999 steps"]}
    ).json()
    place = job["run"]
    wait_until(lambda: run().get("step"))
    next(one for one in studio._servers[-1].family() if job["id"] in " ".join(one.cmdline())).kill()
    studio.finished(job["id"])
    again = studio.finished(api.post("jobs", json={**order, "overrides": [*overrides, "max_steps=60"]}).json()["id"])
    assert any("was cut off at step" in note and "starts again" in note for note in again["notes"])
    before = run()
    assert before["trend"] != "unknown" and (before["steps"], before["scores_changed_at"]) == (60, None)

    add(range(4, 10))
    timbrel.train(resume=studio.folder / place, overrides=["max_steps=62", "optimizer.lr=0.3", "ema_decay=0"])
    after, best = run(), load(studio.folder / place / "ckpt/best.pth")
    assert (after["trend"], after["scores_changed_at"], after["step"], after["steps"]) == ("unknown", 60, 62, 60)
    assert after["latest_start"]["trend"] == "worsening" and len(after["curves"]["validation"]) == 1
    assert after["latest_start"]["before"] == best["score"] != before["best"]["score"]


def test_a_clone_is_compared_on_other_peoples_speech_whatever_its_recordings_are_named(studio, api):
    for file in ("day 1/3.opus", "day 2/4.opus"):
        api.put(f"recordings/anna/{file}", content=demo_path("ljspeech", int(file[-6])).read_bytes()).raise_for_status()
    order = {"kind": "clone", "recordings": "anna", "name": "quick", "consent": True}
    job = api.post("jobs", json=order).json()["id"]
    assert api.post("jobs", json=order).status_code == 409
    order = {"kind": "compare", "voices": [studio.finished(job)["voice"]], "count": 2}
    assert "their own voice" in api.post("jobs", json={**order, "sources": "anna"}).json()["error"]
    job = api.post("jobs", json=order).json()["id"]
    assert api.post("jobs", json=order).status_code == 409
    api.post(f"jobs/{job}/stop")
    voice = Candidate.load("quick", studio.folder / order["voices"][0], Changes())
    protocol = build_protocol(voice, Selection(str(studio.folder / "recordings/anna"), count=4, is_of_target=True))
    assert {(one.source.speaker, one.target) for one in protocol.pairs} == {("cori", "anna"), ("john", "anna")}
    assert "synthetic speech" in protocol.warnings[0] and studio.finished(job)["state"] == "stopped"


def tags_of(reply):
    with soundfile.SoundFile(io.BytesIO(reply.content)) as sound:
        assert sound.read().any()
        return sound.copy_metadata()


def test_a_runs_previews_and_samples_are_tagged_as_synthetic(studio, api, finished_runs):
    studio.add(finished_runs["vits"], run := "exp/vits/heard")
    step = api.get(f"runs/{run}").json()["previews"][0]
    for name in ("converted", "reconstructed"):
        assert tags_of(api.get(f"previews/{run}", params={"step": step, "name": name})) == {
            "comment": SYNTHETIC_COMMENT
        }
    assert api.get(f"previews/{run}", params={"step": step, "name": "spectrograms"}).content.startswith(b"\x89PNG")
    assert api.get(f"previews/{run}", params={"step": step, "name": "real"}).status_code == 404
    assert tags_of(api.get(f"samples/{run}")) == {"comment": SYNTHETIC_COMMENT}


def test_a_run_without_a_status_file_shows_the_same_progress_and_previews(studio, api, finished_runs):
    place = studio.add(finished_runs["fastspeech2"], run := "exp/fastspeech2/stored")

    def shown():
        found = api.get(f"runs/{run}").json()
        return [found[key] for key in ("step", "progress", "finished", "previews", "curves", "trend", "ready")]

    def heard():
        reply = api.get(f"previews/{run}", params={"step": 6, "name": "converted"})
        assert reply.headers["content-type"] == "audio/wav" and tags_of(reply) == {"comment": SYNTHETIC_COMMENT}
        return soundfile.read(io.BytesIO(reply.content))[0]

    told, sound = shown(), heard()
    (place / "status.json").unlink()
    shutil.rmtree(place / "previews")
    with next((place / "tb").iterdir()).open("ab") as events:
        events.write(b"a record that a kill has cut short")
    assert shown() == told and told[:4] == [6, 1, True, [3, 6]] and (place / "status.json").exists()
    np.testing.assert_allclose(heard(), sound, atol=1e-4)

    (place / "status.json").unlink()
    shutil.rmtree(place / "previews")
    (place / "previews").touch()  # so that nothing can be written there
    (place / "metrics.jsonl").write_text("\n".join((place / "metrics.jsonl").read_text().splitlines()[:2]))
    assert shown()[:4] == [3, 0.5, False, []] and not (place / "status.json").exists()
    (place / "previews").unlink()
    assert shown()[3] == [3]  # and none of a step that the run has gone back on


def test_a_vocoders_run_is_no_voice(studio, api, vocoder_run):
    studio.add(vocoder_run, "exp/vocoder/one")
    assert api.get("runs/exp/vocoder/one").status_code == 404


def test_in_a_clone_of_timbrel_the_fixtures_are_not_offered_as_voices(studio, api):
    shutil.copytree(fixtures := Path(__file__).parents[2] / "fixtures" / "release_1" / "flow", studio.folder / "mine")
    shutil.copytree(fixtures, studio.folder / "tests" / "fixtures")
    shutil.copy(fixtures.parents[2] / "__init__.py", studio.folder / "tests")
    tops = {one["id"].partition("/")[0] for one in api.get("voices").json()}
    shutil.rmtree(studio.folder / "mine")
    assert "mine" in tops and "tests" not in tops


def test_a_voice_that_is_deleted_leaves_the_cache_under_any_name_that_it_had(studio, api, live_run):
    cache = studio.folder / ".studio/cache"
    api.get(f"exports/{VOICE}").raise_for_status()
    kept = names_in(cache)
    studio.add(live_run, "exp/live/first")
    for route in ("exports/exp/live/first", "samples/exp/live/first"):
        api.get(route).raise_for_status()
    assert len(names_in(cache)) == len(kept) + 2
    api.patch("voices/exp/live/first", json={"name": "second"}).raise_for_status()
    api.get("exports/exp/live/second").raise_for_status()
    api.delete("voices/exp/live/second").raise_for_status()
    api.delete("trash").raise_for_status()
    assert names_in(cache) == kept and not (studio.folder / ".studio/trash").exists()


def test_a_recording_that_is_deleted_for_good_leaves_the_feature_cache(studio, api):
    api.put("recordings/cori/9.opus", content=demo_path("cori", 9).read_bytes()).raise_for_status()
    api.get("recordings/cori").raise_for_status()
    gone, kept = (f"{hash_file(demo_path('cori', number))}*" for number in (9, 1))
    assert any((dump := studio.folder / "dump").rglob(gone))
    api.delete("recordings/cori/9.opus").raise_for_status()
    api.delete("trash").raise_for_status()
    assert not any(dump.rglob(gone)) and any(dump.rglob(kept))


def test_what_an_earlier_release_left_is_cleared_as_the_studio_starts(studio, api):
    studio.kill()
    own = studio.folder / ".studio"
    (previews := own / "jobs/0/previews").mkdir(parents=True)
    for path in (previews / "0_source.flac", previews / "0_result.flac", own / "cache/1f-2e-3d.wav"):
        write_audio(path, demo_audio("cori", 1))
    (previews / "0_source.png").touch()
    studio.start()
    assert not any(previews.glob("*source*")) and not any(own.glob("cache/*"))
    assert tags_of(api.get("jobs/0/previews/0_result.flac")) == {"comment": SYNTHETIC_COMMENT}


def test_live_connections_leave_no_memory_behind_and_a_huge_block_is_refused(studio, api):
    server, sizes = studio.server, []
    for _ in range(12):
        with talk(studio, query=f"?token={studio.token}") as socket_:
            socket_.send(json.dumps({"voice": VOICE, "speaker": "john"}))
            assert "latency" in socket_.recv()
            sizes.append(server.memory_info().rss)
    assert min(sizes[-4:]) - max(sizes[:4]) < 100e6  # a copy of the voice for each would make it over 200 MB
    with talk(studio, query=f"?token={studio.token}") as socket_:
        socket_.socket.sendall(struct.pack("!BBQ4x", 0x82, 0xFF, 4 * 10**9))  # the head of a block of 10**9 samples
        with pytest.raises(ConnectionClosedError, match=r"1009.*1048576 bytes"):
            socket_.recv()


def test_the_websocket_is_the_stream(studio, api):
    wave, replies = demo_audio("cori", 1).at_rate(16000)[:16000], []
    expected = timbrel.Converter(studio.folder / VOICE).stream(16000, speaker="john")
    with talk(studio, query=f"?token={studio.token}") as socket_:
        socket_.send(wave[:10].tobytes())
        assert "error" in json.loads(socket_.recv())
        socket_.send(json.dumps({"voice": VOICE, "speaker": "john", "rate": 16000}))
        assert json.loads(socket_.recv()) == {"latency": expected.latency}
        for block in np.array_split(wave, 7):
            socket_.send(block.tobytes())
            replies.append(np.frombuffer(socket_.recv(), "<f4"))
            socket_.send(json.dumps({"voice": VOICE, "speaker": "ljspeech", "rate": 16000, "pitch": "high"}))
            assert "error" in json.loads(socket_.recv())
    np.testing.assert_allclose(np.concatenate(replies), expected.process(wave), atol=2e-3)
    with talk(studio, query=f"?token={studio.token}") as socket_:
        socket_.send(json.dumps({"voice": VOICE, "speaker": "john", "rate": 16000, "whole_steps": True}))
        assert json.loads(socket_.recv())["latency"] == pytest.approx(expected.latency - 319 / 16000)
        socket_.send(wave[:100].tobytes())
        assert "multiple of 320" in json.loads(socket_.recv())["error"]
        socket_.send(wave.tobytes())
        np.testing.assert_array_equal(np.frombuffer(socket_.recv(), "<f4")[:-319], np.concatenate(replies)[319:])


@pytest.mark.parametrize(
    ("errors", "word"),
    [
        ([3, 2], "unknown"),
        ([3, 2, 1.5], "improving"),
        ([3, 2, 2, 2, 2.01, 1.99], "levelled"),
        ([3, 2, 2.3], "worsening"),
    ],
)
def test_the_trend_follows_the_last_validations(errors, word):
    assert trend(errors) == word


@pytest.mark.parametrize(
    ("remedy", "key", "shown"),
    [
        ("Add --overwrite.", "overwrite", ""),
        ("Add --speaker.", "speaker", " Choose a speaker."),
        ("Wait.", "", " Wait."),
    ],
)
def test_the_page_words_a_remedy_by_its_key_and_keeps_the_cause(tmp_path, remedy, key, shown):
    (upload := tmp_path / ".studio/uploads/1f").mkdir(parents=True)
    problem = Problem(f"{upload / 'a --b.wav'} is in the way.", remedy, key)
    assert Workspace(tmp_path).describe(problem) == f"a --b.wav is in the way.{shown}"

"""Live conversion: the stream, its command, and its ONNX graph."""

import logging
import os
import re
import subprocess
import sys
import threading

import numpy as np
import pytest
import soxr
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from platformdirs import user_cache_path

import timbrel
from decoder.waveform import synthesizer
from decoder.waveform.excitation import pulse_train
from model.live.voice import LiveVoice, controls_for
from model.stored import open_voice
from tests.helpers import CHILD_ENVIRONMENT, ROOT, demo_audio, tone
from tests.sound_server import SoundServer
from timbrel.cli import main
from timbrel.conversion.live import step
from timbrel.conversion.live.devices import Relay, choose_devices
from timbrel.conversion.live.fourier import FourierAsProducts
from timbrel.conversion.live.stream import _Resampler
from timbrel.evaluation.metrics.f0 import track_pitch
from util.audio.core import Audio
from util.errors import TimbrelError

SPEECH = demo_audio("cori", 1).at_level(0.05)
DEADLINE = 120  # seconds, for a run through the sound server that takes 13
ENVIRONMENT = {**os.environ, **CHILD_ENVIRONMENT, "HF_HUB_OFFLINE": "1", "HF_HOME": os.devnull}
ENVIRONMENT["XDG_CACHE_HOME"] = str(user_cache_path())  # so that a child with another HOME finds the step's graph


@pytest.fixture(scope="module")
def voice_file(live_run, tmp_path_factory):
    path = tmp_path_factory.mktemp("voice") / "v.safetensors"
    assert main(["export", str(live_run), "-o", str(path)]) == 0
    return path


@pytest.fixture(scope="module")
def converter(voice_file):
    return timbrel.Converter(voice_file, device="cpu")


@pytest.fixture(scope="module")
def converted(converter):
    return converter.stream(16000, speaker="john").process(SPEECH.at_rate(16000))


def power(wave, window):
    return np.convolve(np.square(wave), np.hanning(window), "same")


def median_f0(wave, rate):
    return np.nanmedian(track_pitch(Audio(wave, rate), 1000))


@settings(max_examples=5)
@given(st.lists(st.integers(0, 12000), max_size=30))
def test_any_way_of_cutting_gives_the_same_samples(converter, converted, cuts):
    stream, blocks = converter.stream(16000, speaker="john"), np.split(SPEECH.at_rate(16000)[:12000], sorted(cuts))
    results = list(map(stream.process, blocks))
    assert [(len(one), one.dtype) for one in results] == [(len(one), np.float32) for one in blocks]
    assert np.array_equal(np.concatenate(results), converted[:12000]) and converted[:12000].any()


@pytest.mark.parametrize("rate", [16000, 44100, 48000])
def test_the_delay_is_what_it_says_and_under_100_ms(converter, rate):
    stream, wave = converter.stream(rate, speaker="ljspeech"), SPEECH.at_rate(rate)
    before, after = (np.sqrt(power(soxr.resample(one, rate, 8000), 160)) for one in (wave, stream.process(wave)))
    delay = max(range(1600), key=lambda late: before[:-1600] @ after[late:][: len(before) - 1600]) / 8000
    assert stream.latency <= 0.1 and delay == pytest.approx(stream.latency, abs=0.008)


@pytest.mark.parametrize(("rate", "new_rate"), [(48000, 16000), (44100, 16000), (8000, 16000), (48000, 44100)])
def test_resampling_keeps_a_tone_and_its_stated_delay(rate, new_rate):
    resample, wave = _Resampler(rate, new_rate), np.sin(2 * np.pi * 2000 * np.arange(rate // 5) / rate)
    found = np.concatenate([resample(block) for block in wave.reshape(10, -1)])
    expected = np.sin(2 * np.pi * 2000 * (np.arange(len(found)) / new_rate - resample.seconds))
    np.testing.assert_allclose(found[200:], expected[200:], atol=2e-3)


@pytest.mark.parametrize("gain", [0.1, 3])
def test_it_is_as_loud_as_the_talker(converter, gain):
    found = converter.stream(16000, speaker="john").process(gain * SPEECH.at_rate(16000))
    assert 0.7 < Audio(found, 16000).level() / (0.05 * gain) < 1.4


@pytest.mark.slow
def test_it_learns_the_talkers_range_or_keeps_their_pitch(converter, converted):
    own, target = (median_f0(one.at_rate(16000), 16000) for one in (SPEECH, demo_audio("john", 1)))
    assert own > 1.4 * target and median_f0(converted, 16000) == pytest.approx(target, rel=0.15)
    shifted = converter.stream(16000, speaker="john", pitch=-3).process(SPEECH.at_rate(16000))
    assert median_f0(shifted, 16000) == pytest.approx(own * 2 ** (-3 / 12), rel=0.05)


def test_a_change_of_speaker_and_pitch_takes_effect_without_a_click(converter, converted):
    wave, stream = SPEECH.at_rate(16000), converter.stream(16000, speaker="john")
    loudest = int(power(converted, 800).argmax()) // 320 * 320
    before = stream.process(wave[:loudest])
    with pytest.raises(TimbrelError, match="no speaker 'anna'"):
        stream.speaker = "anna"
    stream.speaker, stream.pitch = "ljspeech", "target+2"
    changed = np.concatenate([before, stream.process(wave[loudest:])])
    assert np.abs(changed - converted)[loudest + 3200 :].max() > 0.02
    assert np.abs(changed - converted)[: loudest + 20].max() < 0.01  # it sets in gradually
    steps = [np.abs(np.diff(one[loudest - 320 : loudest + 960])).max() for one in (changed, converted)]
    assert steps[0] < 2 * steps[1]


def noises():
    random, seconds = np.random.default_rng(0), 4
    hiss, keys = random.normal(0, 0.003, 16000 * seconds), np.zeros(16000 * seconds)
    for start in random.integers(0, len(keys) - 800, 25):
        keys[start : start + 800] += random.normal(0, 0.2, 800) * np.exp(-np.arange(800) / 90)
    time = np.arange(len(hiss)) / 16000
    whine = sum(0.02 / k**2 * np.sin(2 * np.pi * k * 310 * time) for k in (1, 2, 3))
    return {"digital silence": 0 * hiss, "room tone": hiss, "a fan": hiss + whine, "a keyboard": hiss + keys}


@pytest.mark.parametrize("name", noises())
def test_what_is_no_speech_gives_silence(converter, name):
    stream = converter.stream(16000, speaker="john")
    assert stream.process(SPEECH.at_rate(16000)).any()
    assert not stream.process(noises()[name])[16000:].any()


def test_a_block_of_nan_counts_as_silence(converter):
    wave, results = SPEECH.at_rate(16000)[:16000].copy(), []
    for filling in (np.nan, np.inf, 0):
        wave[4000:4400] = filling
        results.append(converter.stream(16000, speaker="john").process(wave))
    assert results[2][8000:].any() and all(np.array_equal(one, results[2]) for one in results)
    assert np.abs(converter.stream(16000, speaker="john").process(1e30 * tone(200, 0.5).samples)).max() < 1


def test_what_cannot_stream_is_refused_with_the_fix(converter, finished_runs):
    for voice in (finished_runs["vits"], "knn"):
        with pytest.raises(TimbrelError, match=r"cannot run live.*timbrel clone"):
            timbrel.Converter(voice).stream()
    with pytest.raises(TimbrelError, match="multiple of 50 Hz"):
        converter.stream(11025, speaker="john")
    for block in (np.zeros(480, np.int16), np.zeros((480, 2))):
        with pytest.raises(TimbrelError, match="mono floats"):
            converter.stream(speaker="john").process(block)


@pytest.mark.parametrize("block", [np.broadcast_to(np.float32(0), 10**9), range(10**9)], ids=["array", "sequence"])
def test_a_huge_block_is_refused_and_the_stream_goes_on(converter, converted, block):
    stream = converter.stream(16000, speaker="john")
    with pytest.raises(TimbrelError, match="this one has 1,000,000,000"):
        stream.process(block)
    assert np.array_equal(stream.process(SPEECH.at_rate(16000)[:12000]), converted[:12000])


def test_a_huge_buffer_is_refused(capsys):
    assert main(["live", "anna", "--buffer", "1e9"]) == 2
    assert "10000 at most" in capsys.readouterr().err


@pytest.mark.parametrize(("length", "n"), [(400, 400), (960, 1920), (15, 15), (7, 13)])
def test_matrix_products_give_the_fourier_transform(length, n):
    wave = torch.randn(2, 3, length, generator=torch.Generator().manual_seed(0))
    turned = torch.fft.rfft(wave, n) * (1 + 2j)
    with FourierAsProducts():
        found = torch.fft.rfft(wave, n) * (1 + 2j), torch.fft.irfft(turned, n)
    torch.testing.assert_close(found, (turned, torch.fft.irfft(turned, n)), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_the_cached_graph_serves_another_voice_and_gives_torchs_samples(voice_file, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(step, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.delattr(torch.jit, "trace")  # Python 3.14 has no TorchScript
    # With a fixed number of harmonics, since two runtimes may round an F0 to either side of one more below Nyquist.
    monkeypatch.setattr(synthesizer, "pulse_train", lambda hz, *rest: pulse_train(torch.full_like(hz, 230), *rest))
    caplog.set_level(logging.INFO)
    voice = open_voice(voice_file).voice()
    with torch.inference_mode():
        step.LiveStep(voice)
    for tensor in [*voice.trainer.parameters(), voice.trainer.network.mean_envelope]:
        tensor.data *= 0.8
    run, module = step.LiveStep(voice), LiveVoice(voice)
    (graph,) = tmp_path.iterdir()
    assert caplog.text.count("is done once") == 1 and graph.stat().st_size < voice_file.stat().st_size / 4

    target = voice.blended({0: 1.0})[None].astype(np.float32), controls_for(0, False, None).numpy()
    state, own, random, pairs = run.initial_state, module.initial_state(), np.random.default_rng(0), []
    for wave in SPEECH.at_rate(16000)[:16000].reshape(-1, 1, 320):
        inputs = wave, *target, random.standard_normal((1, 2, run.hop), np.float32)
        found, state = run(*inputs, state)
        with torch.no_grad():
            expected, own = module(*map(torch.from_numpy, inputs), own)
        pairs.append((found, expected.numpy()))
    found, expected = np.concatenate(pairs, axis=2)
    assert np.abs(expected).max() > 0.05
    np.testing.assert_allclose(found, expected, atol=1e-3)


def windows_devices():
    """Three devices in each of three host APIs. MME cuts names to 31 characters."""
    names = ["Microphone (Realtek High Definition Audio)", "Speakers (Realtek High Definition Audio)"]
    devices, apis = [], []
    for number, api in enumerate(["MME", "Windows DirectSound", "Windows WASAPI"]):
        apis.append({"name": api, "default_input_device": 3 * number, "default_output_device": 3 * number + 1})
        for place, name in enumerate([*names, "CABLE Input (VB-Audio Virtual Cable)"]):
            channels = {"max_input_channels": 2 * (place == 0), "max_output_channels": 2 * (place > 0)}
            devices.append({"index": len(devices), "name": name if number else name[:31], "hostapi": number} | channels)
    return devices, apis


@pytest.mark.parametrize(
    ("microphone", "loudspeaker", "expected"),
    [
        (None, None, [0, 1]),
        (None, "CABLE Input", [0, 2]),
        ("realtek", "cable input", [0, 2]),
        (None, "CABLE Input (VB-Audio Virtual Cable)", [3, 5]),
        (None, "CABLE Input WASAPI", [6, 8]),
        ("6", "CABLE Input", [6, 8]),
        (None, "8", [6, 8]),
    ],
)
def test_both_devices_are_of_one_host_api(microphone, loudspeaker, expected):
    assert [one["index"] for one in choose_devices(*windows_devices(), microphone, loudspeaker)] == expected


@pytest.mark.parametrize(
    ("microphone", "loudspeaker", "words"),
    [("0", "8", "one host API.*MME.*WASAPI"), (None, "r", "several devices: 1 .*, 2 "), ("1", None, "No input device")],
)
def test_devices_that_do_not_make_a_pair_are_refused(microphone, loudspeaker, words):
    with pytest.raises(TimbrelError, match=words):
        choose_devices(*windows_devices(), microphone, loudspeaker)


@given(st.lists(st.integers(0, 3), min_size=10, max_size=60))
def test_a_slow_converter_drops_blocks_and_never_delays_them(work):
    relay, said, waiting, played = Relay(3), np.zeros((4, 2)), 0, []
    for number, conversions in enumerate([*work, *[100] * 8], 1):
        relay.exchange(np.full((4, 1), number), said, 4, None, None)
        played.append(said[0, 0])
        done, waiting = min(waiting + 1, conversions), max(0, waiting + 1 - conversions)
        for _ in range(done):
            relay.convert_next(lambda block: block[:, 0], 1)
    assert all(one in (0, number - 3) for number, one in enumerate(played, 1)) and played[-1]
    assert relay.dropouts == played[3:].count(0)


def pcm(wave):
    return np.rint(wave * 32768).astype("<i2").tobytes()


def piped(*words, data):
    done = subprocess.run([sys.executable, *map(str, words)], input=data, env=ENVIRONMENT, capture_output=True)
    assert done.returncode == 0, done.stderr
    return np.frombuffer(done.stdout, "<i2") / 32768


@pytest.mark.slow
def test_pipes_carry_nothing_but_the_samples_and_need_no_download(voice_file, converter):
    data = pcm(SPEECH.at_rate(16000))
    found = piped("-m", "timbrel", "live", voice_file, "--stdio", "--rate", 16000, "--speaker", "john", data=data)
    expected = converter.stream(16000, speaker="john").process(np.frombuffer(data, "<i2") / 32768)
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.slow
def test_the_onnx_example_gives_the_streams_audio(voice_file, converter, tmp_path):
    graph = tmp_path / "v.onnx"
    assert main(["export", str(voice_file), "--onnx", "-o", str(graph)]) == 0
    assert str(ROOT).encode() not in graph.read_bytes()
    data = pcm(SPEECH.at_rate(16000)[: 320 * 100])
    found = soxr.resample(piped(ROOT / "examples/live_onnx.py", graph, data=data), 48000, 16000)
    expected = converter.stream(16000, speaker="john").process(np.frombuffer(data, "<i2") / 32768)[319 + 16 :]
    assert np.corrcoef(found[: len(expected)], expected)[0, 1] > 0.99


@pytest.mark.slow
@pytest.mark.usefixtures("converted")  # which leaves the graph in the cache, since exporting it takes most of a start
def test_speech_goes_from_a_real_device_to_another_until_they_are_unplugged(voice_file, tmp_path, request):
    request.addfinalizer((sound := SoundServer(tmp_path)).close)
    (tmp_path / ".asoundrc").write_text(
        "pcm.microphone {type pulse device mouth.monitor}\npcm.loudspeaker {type pulse device ear}\n"
    )
    server, environment = sound.process, {**sound.environment, **ENVIRONMENT, "HOME": str(tmp_path)}
    command = [sys.executable, "-m", "timbrel", "live", voice_file, "--speaker", "john"]
    options = {"env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--input", "microphone", "--output", "loudspeaker"], **options) as live:
        deadline = threading.Timer(DEADLINE, lambda: (live.kill(), server.kill()))  # which ends every wait below
        deadline.start()
        try:
            status = next((line for line in live.stdout if "dropouts" in line), None) or live.stderr.read()
            assert re.search(r"in .* dB  out .* dB  delay +\d+ ms  load +\d+%", status), "it did not start"
            sound.say(SPEECH, 20)
            assert sound.hears_speech("ear", DEADLINE) and server.poll() is None
            server.kill()
            _, errors = live.communicate(timeout=60)
        finally:
            deadline.cancel()
            live.kill()
    assert live.returncode == 2 and "unplugged" in errors and "Traceback" not in errors


def test_a_device_that_is_not_there_is_named(voice_file, capsys):
    assert main(["live", str(voice_file), "--speaker", "john", "--input", "no such microphone"]) == 2
    assert re.search("--list-devices|PortAudio", capsys.readouterr().err)

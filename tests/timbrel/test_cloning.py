"""`timbrel clone`, with the shipped base, and the ready voices."""

import numpy as np
import onnxruntime
import pytest
from safetensors.torch import load_file
from scipy.signal import welch

import timbrel
from dataset.recordings import DEMO_CORPUS
from tests.helpers import demo_audio, demo_path, names_in, tone
from timbrel.cli import main
from timbrel.cloning import tuning_steps
from util.audio.core import Audio
from util.audio.reader import read_audio
from util.audio.writer import write_audio
from util.error_rates import word_errors
from util.errors import TimbrelError

pytestmark = pytest.mark.slow
SENTENCES = range(31, 35)
REFERENCES = [demo_path("john", number) for number in (1, 2, 3)]


@pytest.fixture(scope="module")
def cloned(tmp_path_factory, whisper):
    """The file, made by the command in an empty folder. Like `whisper`, it needs the model hub."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("cloned"))
        assert main(["clone", *map(str, REFERENCES), "-o", "Zoë.safetensors", "--device", "cpu"]) == 0
    return folder / "Zoë.safetensors"


@pytest.fixture
def briefly(monkeypatch, whisper):
    monkeypatch.setattr("timbrel.cloning.tuning_steps", lambda seconds: 6)


def test_it_leaves_one_file_that_names_no_recording(cloned):
    assert names_in(cloned.parent) == [cloned.name] and b"demo_00" not in cloned.read_bytes()
    assert timbrel.Converter(cloned, device="cpu").speakers == ("Zoë",)


@pytest.mark.parametrize("is_live", [False, True])
def test_words_survive_in_the_targets_voice(cloned, whisper, ge2e, is_live):
    converter = timbrel.Converter(cloned, device="cpu")

    def converted(audio):
        if not is_live:
            return Audio(*converter.convert((audio.samples, audio.rate)))
        stream = converter.stream()
        assert stream.latency <= 0.06
        return Audio(stream.process(np.pad(audio.at_rate(48000), (0, 4800))), 48000)

    clips = [converted(demo_audio("ljspeech", number)) for number in SENTENCES]
    texts = dict(line.split("\t") for line in (DEMO_CORPUS / "transcripts.tsv").read_text("utf-8").splitlines())
    expected = " ".join(whisper.normalise(texts[f"demo_{number:03}"], "en") for number in SENTENCES)
    errors, words = word_errors(expected, " ".join(whisper.read([(clip, "en") for clip in clips])))
    assert errors / words < 0.35 and clips[0].rate == 48000
    found, target, source = (
        np.mean([ge2e.embed(clip) for clip in some], axis=0)
        for some in (clips, *([demo_audio(name, number) for number in SENTENCES] for name in ("john", "ljspeech")))
    )
    assert found @ target > found @ source + 0.1


def test_a_wide_band_voice_has_no_peak_where_the_bases_own_band_ends(cloned):
    def prominence(audio):
        hz, power = welch(audio.at_rate(48000), 48000, nperseg=512)
        near = power[(hz > 6500) & (hz < 9000)]
        return near.max() / np.median(near)

    converted = Audio(*timbrel.Converter(cloned, device="cpu").convert(demo_path("ljspeech", 31)))
    assert prominence(converted) < 3 * prominence(demo_audio("john", 31))


def test_the_same_file_exports_as_onnx(cloned, tmp_path):
    assert main(["export", str(cloned), "--onnx", "-o", str(tmp_path / "step.onnx")]) == 0
    assert onnxruntime.InferenceSession(tmp_path / "step.onnx").get_outputs()[0].shape == [960]


def test_knn_converts_as_a_clone_of_its_references_does(briefly, tmp_path, monkeypatch):
    monkeypatch.setattr("timbrel.cloning._retrieval_share", lambda seconds: 1)
    file, source = timbrel.clone(REFERENCES[:2], tmp_path / "a.safetensors", device="cpu"), demo_path("cori", 5)
    direct, _ = timbrel.Converter("knn", device="cpu").convert(source, reference=REFERENCES[:2])
    np.testing.assert_allclose(direct, timbrel.Converter(file, device="cpu").convert(source)[0], atol=1e-3)
    (name,) = (name for name in load_file(file) if name.startswith("frames."))
    assert name == "frames.0.centroids" and len(load_file(file)[name]) < 50 * 10 / 8  # merged, of under ten seconds


def test_knn_takes_the_voice_from_references_alone(whisper, ge2e, tmp_path):
    words = ["knn", demo_path("john", 20), "--reference", DEMO_CORPUS / "cori" / "demo_00?.opus"]
    assert main(["convert", *map(str, words), "-o", str(tmp_path / "out.wav")]) == 0
    embedding = ge2e.embed(read_audio(tmp_path / "out.wav"))
    assert embedding @ ge2e.embed(demo_audio("cori", 21)) > 0.15 + embedding @ ge2e.embed(demo_audio("john", 21))


def test_what_knn_cannot_do_is_explained(whisper):
    knn = timbrel.Converter("knn", device="cpu")
    with pytest.raises(TimbrelError, match="--reference"):
        knn.convert(demo_path("john", 1))
    with pytest.raises(TimbrelError, match="Leave out --retrieval"):
        knn.convert(demo_path("john", 1), reference=demo_path("cori", 1), retrieval=0.5)


def chords(seconds):
    notes = [(262, 330, 392), (294, 349, 440), (247, 311, 370)]
    return np.concatenate([sum(tone(hz, seconds / 3).samples for hz in chord) for chord in notes])


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        (lambda: np.zeros(80000, np.float32), "no speech"),
        (lambda: chords(9), "no speech"),
        (lambda: demo_audio("john", 2).at_rate(16000)[:32000], "three seconds"),
        (lambda: np.pad(demo_audio("john", 2).at_rate(16000)[:16000], 80000), "three seconds"),
    ],
    ids=["silence", "music", "short", "mostly silent"],
)
def test_what_holds_too_little_speech_is_refused(briefly, samples, cause, tmp_path):
    with pytest.raises(TimbrelError, match=cause):
        timbrel.clone((samples(), 16000), tmp_path / "a.safetensors", device="cpu")
    assert not names_in(tmp_path)


def test_three_seconds_will_do_and_a_broken_file_among_them_is_named(briefly, tmp_path, caplog):
    write_audio(tmp_path / "in" / "a.wav", Audio(demo_audio("john", 2).at_rate(16000)[:48000], 16000))
    (tmp_path / "in" / "broken.wav").write_text("no audio")
    assert timbrel.clone(tmp_path / "in", tmp_path / "new" / "a.safetensors", device="cpu").is_file()
    assert "broken.wav" in caplog.text and "seconds of usable speech" in caplog.text


def test_the_output_is_checked_first_and_never_lost(briefly, tmp_path):
    (file := tmp_path / "a.safetensors").write_text("mine")
    for output, cause in (file, "exists"), (tmp_path / "a.wav", r"\.safetensors"):
        with pytest.raises(TimbrelError, match=cause):
            timbrel.clone(tmp_path / "absent.wav", output)
    shares = []

    def cancel_late(share):
        shares.append(share)
        if share > 0.6:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        timbrel.clone(REFERENCES[:2], file, device="cpu", overwrite=True, progress=cancel_late)
    assert shares == sorted(shares) and file.read_text() == "mine" and names_in(tmp_path) == [file.name]


def test_more_speech_is_tuned_for_longer_but_heard_less_often():
    seconds = np.array([3, 10, 120, 600])
    steps = np.array(list(map(tuning_steps, seconds)))
    assert (np.diff(steps) > 0).all() and (np.diff(steps / seconds) < 0).all()


def test_the_ready_voices_differ_from_one_another_and_from_the_source(whisper, ge2e):
    converter, source = timbrel.Converter("ready", device="cpu"), demo_path("ljspeech", 31)
    assert set(converter.speakers) == {"bass", "tenor", "alto", "soprano"}
    clips = [Audio(*converter.convert(source, speaker=name)) for name in ("bass", "soprano")]
    bass, soprano, own = map(ge2e.embed, [*clips, demo_audio("ljspeech", 31)])
    assert max(bass @ soprano, bass @ own, soprano @ own) < 0.85
    assert np.abs(converter.stream(16000, speaker="alto").process(clips[0].at_rate(16000))).max() > 0.01

"""A creator's jobs: a part of a recording, music around it, a batch, and the controls."""

import numpy as np
import pytest
import soundfile

import timbrel
from tests.helpers import names_in, write_lines
from tests.timbrel.conversion.sounds import RATE, music, said
from timbrel.cli import main
from timbrel.conversion.models import trained
from timbrel.conversion.options import Scale
from timbrel.conversion.synthesis import snap_to_scale
from util.audio.core import Audio
from util.audio.formants import shift_formants
from util.errors import TimbrelError


@pytest.fixture(scope="module")
def run(finished_runs):
    return finished_runs["vits"]


@pytest.fixture(scope="module")
def converter(run):
    return timbrel.Converter(run)


@pytest.fixture
def asked(monkeypatch):
    """The speaker and the voiced F0 (Hz) that each call of a decoder was given."""
    calls, plain = [], trained.batch_for

    def watched(voice, speaker, vector, features):
        is_voiced = features.voice & (features.prosody[:, 1] > 0)
        calls.append((voice.statistics.speakers[speaker], features.prosody[is_voiced, 0]))
        return plain(voice, speaker, vector, features)

    monkeypatch.setattr(trained, "batch_for", watched)
    return calls


@pytest.fixture
def podcast(tmp_path):
    """A woman, a man, and the woman again, in stereo, with their labels and the bounds in samples."""
    turns = [said("cori"), said("john", 7), said("cori", 2)]
    wave, bounds = np.concatenate(turns), np.cumsum([0, *map(len, turns)])
    soundfile.write(tmp_path / "talk.wav", np.stack([wave, 0.8 * wave], axis=1), RATE)
    rows = (f"{bounds[n] / RATE}\t{bounds[n + 1] / RATE}\t{name}" for n, name in enumerate(["host", "guest", "host"]))
    return tmp_path / "talk.wav", write_lines(tmp_path / "labels.txt", *rows), bounds


def test_only_the_named_host_changes_and_the_rest_keeps_every_bit(run, podcast, tmp_path):
    source, labels, bounds = podcast
    words = [
        str(one) for one in (run, source, "--segments", labels, "--map", "guest=ljspeech", "-o", tmp_path / "o.wav")
    ]
    assert main(["convert", *words]) == 0
    (before, _), (after, rate) = (soundfile.read(one, dtype="int16") for one in (source, tmp_path / "o.wav"))
    assert rate == RATE and after.shape == before.shape
    changed = np.flatnonzero((after != before).any(axis=1))
    assert bounds[1] <= changed[0] and changed[-1] < bounds[2] and len(changed) > 0.6 * (bounds[2] - bounds[1])
    old, new = (one[bounds[1] : bounds[2]].mean(axis=1) for one in (before, after))
    assert abs(np.corrcoef(old, new)[0, 1]) < 0.3 and 0.7 < new.std() / old.std() < 1.4


def test_each_label_has_its_own_voice_and_pitch_range(converter, podcast, asked):
    source, labels, _ = podcast
    converter.convert(source, segments=labels, speaker="john")
    (_, host), (_, guest) = asked
    assert np.median(host) == pytest.approx(np.median(guest), rel=0.03)
    asked.clear()
    converter.convert(source, segments=labels, map={"host": "john", "guest": "ljspeech"})
    assert [speaker for speaker, _ in asked] == ["john", "ljspeech"]


def test_a_label_can_go_to_another_voice(converter, podcast, train, small_corpus, asked):
    other = train("source_filter", "max_steps=1", "single_speaker=true", data=small_corpus / "john")
    source, labels, bounds = podcast
    wave, _ = converter.convert(source, segments=labels, map={"host": other, "guest": "ljspeech"})
    assert [speaker for speaker, _ in asked] == ["john", "ljspeech"] and len(wave) == bounds[-1]


@pytest.mark.parametrize("rate", [None, 48000])
def test_a_stretch_stays_in_time_and_joins_without_a_step(converter, rate):
    wave = np.concatenate([said("cori"), said("cori", 2)])
    found, rate = converter.convert((wave, RATE), speaker="john", start="0:01.1", end=4.2, rate=rate)
    wave = Audio(wave, RATE).at_rate(rate)
    difference, start, end = np.abs(found - wave), round(1.1 * rate), round(4.2 * rate)
    assert difference[: start + 10].max() < 1e-3 and difference[end - 10 :].max() < 1e-3 < difference[start:end].mean()


def test_times_that_select_nothing_are_refused(converter):
    for options, message in [
        ({"start": 3, "end": 2}, "must come after"),
        ({"start": 900}, "ends at"),
        ({"end": "x"}, "not a time"),
        ({"map": {"a": "john"}}, "--segments"),
    ]:
        with pytest.raises(TimbrelError, match=message):
            converter.convert((said("cori"), RATE), speaker="john", **options)


def test_an_accompaniment_is_added_in_time_and_to_its_own_end(converter):
    backing = np.stack([music(6, 44100), -music(6, 44100)], axis=1)
    alone, _ = converter.convert((said("cori"), RATE), speaker="john", rate=44100)
    mixed, rate = converter.convert((said("cori"), RATE), speaker="john", accompaniment=(backing, 44100))
    assert rate == 44100
    np.testing.assert_allclose(
        mixed - backing, np.pad(alone, (0, len(backing) - len(alone)))[:, None] * [1, 1], atol=1e-6
    )
    loud, _ = converter.convert((said("cori"), RATE), speaker="john", accompaniment=(20 * backing, 44100))
    assert 0.9 < np.abs(loud).max() < 1


def test_in_surround_sound_a_mono_accompaniment_goes_to_the_front_pair_and_a_mono_voice_to_the_centre(converter):
    speech, backing = said("cori")[:RATE], music(1)
    film = np.zeros((RATE, 6), np.float32)
    film[:, 2] = speech
    alone, mixed = (
        converter.convert((film, RATE), speaker="john", accompaniment=one)[0] for one in (None, (backing, RATE))
    )
    np.testing.assert_allclose(mixed - alone, backing[:, None] * [1, 1, 0, 0, 0, 0], atol=1e-6)

    surround = backing[:, None] * np.linspace(0.1, 0.6, 6, dtype=np.float32)
    mixed, _ = converter.convert((speech, RATE), speaker="john", accompaniment=(surround, RATE))
    assert (mixed != surround).any(axis=0).tolist() == [False, False, True, False, False, False]


def test_a_cancelled_batch_goes_on_and_lists_its_outcome(converter, run, tmp_path, capsys):
    (tmp_path / "in").mkdir()
    for name in "abd":
        soundfile.write(tmp_path / "in" / f"{name}.wav", said("cori")[:RATE], RATE)
    (tmp_path / "in" / "c.wav").write_text("no audio")
    shares = []

    def cancel(share):
        shares.append(share)
        if share > 0.45:
            raise InterruptedError("enough")

    with pytest.raises(InterruptedError, match="enough"):
        converter.convert(tmp_path / "in", tmp_path / "out", speaker="john", progress=cancel)
    assert names_in(tmp_path / "out") == ["a.wav"] and shares == sorted(shares) and shares[0] == 0 and len(shares) > 3

    first = (tmp_path / "out" / "a.wav").stat().st_mtime_ns
    assert (
        main(
            [
                "convert",
                str(run),
                str(tmp_path / "in"),
                "-o",
                str(tmp_path / "out"),
                "--speaker",
                "john",
                "--skip-existing",
            ]
        )
        == 2
    )
    assert (
        names_in(tmp_path / "out") == ["a.wav", "b.wav", "d.wav"]
        and (tmp_path / "out" / "a.wav").stat().st_mtime_ns == first
    )
    outcome = capsys.readouterr().out.partition("Written: ")[2].replace(str(tmp_path), "").replace("\\", "/").split()
    assert " ".join(outcome) == "2 /out/b.wav /out/d.wav Skipped, as they exist: 1 /out/a.wav Failed: 1 /in/c.wav"


def test_the_pitch_controls_reach_the_decoder(converter, asked, tmp_path):
    curve = write_lines(tmp_path / "f0.csv", "0,300", "1.5,300", "1.51,400", "9,400")
    for options in [{}, {"pitch": "target+3"}, {"scale": "A"}, {"f0": curve}, {"f0": curve, "start": 1.6}]:
        converter.convert((said("cori"), RATE), speaker="john", **options)
    plain, raised, snapped, drawn, late = (hz for _, hz in asked)
    np.testing.assert_allclose(raised / plain, 2 ** (3 / 12), rtol=1e-4)
    notes = (12 * np.log2(snapped / 440)).round(2) % 12
    assert np.isin(notes, [0, 2, 4, 5, 7, 9, 11]).mean() > 0.7
    assert set(drawn.round()) == {300, 400} and set(late.round()) == {400}


@pytest.mark.parametrize(
    ("name", "notes"),
    [
        ("F# minor", {6, 8, 9, 11, 1, 2, 4}),
        ("Bb", {10, 0, 2, 3, 5, 7, 9}),
        ("bm", {11, 1, 2, 4, 6, 7, 9}),
        ("C, Eb g", {0, 3, 7}),
    ],
)
def test_scales_are_read_as_musicians_write_them(name, notes):
    assert set(Scale.parse(name, 1).notes) == notes


def test_snapping_goes_its_share_of_the_way_and_vibrato_does_not_change_the_note():
    hz = 440 * 2 ** ((0.3 + 0.6 * np.sin(np.arange(200) * 0.38)) / 12)
    np.testing.assert_allclose(snap_to_scale(hz, Scale.parse("C", 1), 0.01), 440)
    np.testing.assert_allclose(snap_to_scale(hz, Scale.parse("C", 0.5), 0.01), np.sqrt(440 * hz))


@pytest.mark.parametrize("semitones", [-3, 3])
def test_a_formant_moves_and_the_harmonics_stay(semitones):
    harmonics, time = 100 * np.arange(1, 70), np.arange(16000) / 16000
    gains = 0.001 + 0.02 * np.exp(-(((harmonics - 2000) / 300) ** 2))
    wave = (gains @ np.sin(2 * np.pi * harmonics[:, None] * time)).astype(np.float32)
    power = np.abs(np.fft.rfft(shift_formants(wave, 16000, 2 ** (semitones / 12), np.full(100, 100.0)))) ** 2
    assert (
        power.argmax() == pytest.approx(2000 * 2 ** (semitones / 12), abs=90)
        and power[harmonics].sum() > 0.95 * power.sum()
    )


def test_the_loudness_follower_can_be_switched_off(converter):
    levels = {
        loudness: [
            converter.convert((gain * said("cori"), RATE), speaker="john", loudness=loudness)[0].std()
            for gain in (1, 0.1)
        ]
        for loudness in ("source", "voice")
    }
    assert np.divide(*levels["source"]) == pytest.approx(10, rel=0.1) and np.divide(*levels["voice"]) == pytest.approx(
        1, rel=0.1
    )


@pytest.mark.parametrize(
    ("name", "bits", "subtype"), [("a.wav", 24, "PCM_24"), ("a.wav", 32, "FLOAT"), ("a.flac", 24, "PCM_24")]
)
def test_deeper_files_keep_what_16_bits_would_round(converter, tmp_path, name, bits, subtype):
    source = said("cori")[:RATE], RATE
    converter.convert(source, tmp_path / name, speaker="john", bits=bits)
    assert soundfile.info(tmp_path / name).subtype == subtype
    np.testing.assert_allclose(
        soundfile.read(tmp_path / name)[0], converter.convert(source, speaker="john")[0], atol=3e-7
    )


@pytest.mark.parametrize(
    "options",
    [
        {"bits": 24},
        {"scale": "H dur"},
        {"snap": 2},
        {"formant": 30},
        {"pitch": "target+x"},
        {"background": "mute"},
        {"track": 0},
    ],
)
def test_a_bad_control_is_named_and_nothing_is_written(converter, tmp_path, options):
    with pytest.raises(TimbrelError, match=next(iter(options))):
        converter.convert((said("cori"), RATE), tmp_path / "a.mp3", speaker="john", **options)
    assert not names_in(tmp_path)

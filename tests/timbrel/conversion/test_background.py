"""Music and effects stay, and whatever may be a voice is converted."""

import numpy as np
import pytest
import soundfile
import torch

import timbrel
from tests.helpers import tiny_settings, write_lines
from tests.timbrel.conversion.sounds import RATE, hiss, likeness, music, said, sung, whine, whispered
from timbrel.conversion.analysis.features import FeatureExtractor
from timbrel.conversion.analysis.recording import SourceAnalysis
from timbrel.conversion.analysis.sources import Source


@pytest.fixture(scope="module")
def convert(finished_runs):
    converter = timbrel.Converter(finished_runs["vits"])

    def converted(source, **options):
        source = (source, RATE) if isinstance(source, np.ndarray) else source
        return converter.convert(source, speaker="john", **{"rate": RATE, **options})

    return converted


def rain(seconds):
    return hiss(seconds * RATE, 0.03)


@pytest.mark.parametrize("sound", [music, whine, rain])
def test_music_and_effects_keep_their_samples_and_channels_unless_they_are_to_be_silent(convert, sound, caplog):
    intro, speech = sound(4), said("cori")
    source = np.concatenate([intro, speech, intro])
    stereo, own = np.stack([source, np.roll(source, 3)], axis=1), np.r_[: round(3.3 * RATE), -3 * RATE : 0]
    kept, _ = convert(stereo)
    assert kept.shape == stereo.shape and np.array_equal(kept[own], stereo[own])
    new = kept[len(intro) : -len(intro), 0]
    assert likeness(new, speech) < 0.3 and new.std() > 0.5 * speech.std()

    silenced, _ = convert(stereo, background="silence")
    assert silenced.shape == source.shape and silenced.any() and not silenced[own].any()
    assert "sound like music or effects, and are silent" in caplog.text


def test_a_short_jingle_between_sentences_stays(convert):
    first, jingle = said("cori"), music(2)
    kept, _ = convert(np.concatenate([first, jingle, said("cori", 2)]))
    middle = slice(round(0.7 * RATE), round(1.3 * RATE))
    assert np.array_equal(kept[len(first) :][middle], jingle[middle])


def test_plain_speech_stays_mono_at_the_voices_rate_and_loses_its_steady_noise(convert):
    speech = np.pad(said("cori"), 4 * RATE)
    noisy = np.stack([speech + hiss(len(speech), 0.012)] * 2, axis=1)
    found, rate = convert(noisy, rate=None)
    assert rate == 16000 and found.ndim == 1 and found.any() and not found[: 3 * rate].any()
    assert np.array_equal(convert(noisy, background="keep")[0][: 3 * RATE], noisy[: 3 * RATE])


@pytest.mark.parametrize(("own", "expected"), [(8000, 16000), (44100, 44100)])
def test_music_keeps_its_rate_unless_that_would_narrow_the_voice(convert, own, expected):
    assert convert((np.concatenate([music(4, own), said("cori", rate=own)]), own), rate=None)[1] == expected


@pytest.mark.parametrize("background", ["auto", "keep"])
@pytest.mark.parametrize(
    ("hz", "cents", "under"),
    [(110, 6, 0), (220, 0, 0), (440, 6, 0), (185, 2, 0.4)],
    ids=["low", "still", "high", "mixed"],
)
def test_a_steady_note_beside_music_is_neither_passed_through_nor_silenced(convert, background, hz, cents, under):
    note = sung([hz], 4, cents)
    found, _ = convert(np.concatenate([music(4), note + under * music(4)]), background=background, pitch="+3")
    assert np.array_equal(found[: 3 * RATE], music(3))
    for new, old in zip(np.split(found[4 * RATE :], 8), np.split(note, 8), strict=True):
        assert likeness(new, old) < 0.3 and new.std() > 0.3 * old.std()


def test_a_voice_that_cancels_between_the_channels_is_not_passed_through(convert):
    speech, intro = said("cori"), music(4)
    found, _ = convert(np.stack([np.concatenate([intro, sign * speech]) for sign in (1, -1)], axis=1))
    assert likeness(found[len(intro) :, 0], speech) < 0.3 and found[len(intro) :].std() > 0.5 * speech.std()


def test_a_voice_in_one_channel_is_converted_there_and_louder_music_in_the_other_stays(convert):
    speech = said("cori")
    stereo = np.stack([speech, 6 * music(len(speech) / RATE)], axis=1)
    found, _ = convert(stereo)
    assert likeness(found[:, 0], speech) < 0.3 and found[:, 0].std() == pytest.approx(speech.std(), rel=0.2)
    assert np.array_equal(found[:, 1], stereo[:, 1])


def test_loud_music_does_not_clip_when_it_is_resampled(convert):
    loud = (40 * music(4)).clip(-0.98, 0.98)
    assert 0.9 < np.abs(convert(np.concatenate([loud, said("cori")]), rate=48000)[0]).max() < 1


def test_nothing_passes_through_where_a_label_says_that_someone_speaks(convert, tmp_path):
    drowned = np.concatenate([said("cori"), music(4) + 0.01 * np.resize(said("cori", 2), 4 * RATE)])
    found, _ = convert(drowned, segments=write_lines(tmp_path / "labels.txt", "0\t9\tanna"))
    assert not (found[-3 * RATE :] == drowned[-3 * RATE :]).any()


def analysed(wave):
    extractor = FeatureExtractor(tiny_settings("flow"), None, torch.device("cpu"))
    return SourceAnalysis(extractor.open((wave.astype(np.float32), RATE)), extractor)


def test_whispers_laughs_screams_and_sung_notes_are_no_background():
    random = np.random.default_rng(0)
    time = np.arange(5 * RATE) / RATE
    phase = 2 * np.pi * np.cumsum(440 * 2 ** (0.4 / 12 * np.sin(2 * np.pi * 5.5 * time))) / RATE
    note = sum(0.05 / k * np.sin(k * phase) for k in range(1, 9))
    laugh = (note + random.normal(0, 0.02, len(note))) * np.sin(2 * np.pi * 4.5 * time).clip(0)
    glide = 2 * np.pi * np.cumsum(400 + 600 * np.sin(np.pi * (time / 0.6 % 1))) / RATE
    screams = sum(0.05 / k * np.sin(k * glide) for k in range(1, 9)) * (time % 1.2 < 0.6)
    for wave in (whispered(said("cori")), note, laugh, laugh[: 2 * RATE], screams):
        analysis = analysed(np.pad(wave, RATE))
        assert analysis.has_voice and analysis.background_seconds == 0


def test_a_scream_without_a_pitch_and_a_far_talker_count_as_a_voice():
    speech, pause = said("cori"), np.zeros(RATE, np.float32)
    for doubtful in (hiss(2 * RATE, 0.1), 0.004 * said("john")):
        wave = np.concatenate([speech, pause, doubtful, pause])
        middle = (len(speech) + RATE + len(doubtful) / 2) / RATE
        assert analysed(wave + hiss(len(wave), 1e-4)).presence()(np.array([middle])) == 1


@pytest.fixture
def film(convert, tmp_path):
    """Converts these six channels as a 5.1 file."""

    def converted(channels, **options):
        soundfile.write(tmp_path / "film.wav", channels, RATE, "FLOAT")
        return convert(tmp_path / "film.wav", **options)[0]

    return converted


def with_music_in_front(samples):
    channels = np.zeros((samples, 6), np.float32)
    channels[:, :2] = 3 * music(samples / RATE)[:, None]
    return channels


@pytest.mark.parametrize("options", [{}, {"start": 0}], ids=["whole", "stretch"])
def test_in_surround_sound_only_the_dialogue_changes(film, options):
    channels = with_music_in_front(len(speech := said("cori")))
    channels[:, 2] = speech
    found = film(channels, **options)
    assert (found != channels).any(axis=0).tolist() == [False, False, True, False, False, False]
    assert found[:, 2].std() == pytest.approx(speech.std(), rel=0.2) and likeness(found[:, 2], speech) < 0.3


def test_dialogue_that_spills_into_other_channels_is_taken_out_of_them(film):
    speech = said("cori")
    channels = with_music_in_front(len(speech) + 4 * RATE)
    channels[: len(speech), :3] += speech[:, None] * [0.3, 0, 1]
    channels[2000 : 2000 + len(speech), 4] = 0.2 * speech
    found, spoken = film(channels), np.abs(np.pad(speech, (0, 4 * RATE))) > 0.01
    assert np.abs(found[spoken, 0]).max() < 1e-3 and found[:, 4].std() < 0.05 * channels[:, 4].std()
    assert np.array_equal(found[:, 1], channels[:, 1]) and np.array_equal(found[-3 * RATE :], channels[-3 * RATE :])


@pytest.mark.parametrize("as_array", [False, True])
@pytest.mark.parametrize("voice", [lambda: said("john"), lambda: sung([220, 247], 1.5)], ids=["speech", "song"])
def test_a_voice_outside_the_centre_is_converted_where_it_is(film, convert, voice, as_array):
    first, second = np.pad(said("cori"), (0, RATE)), voice()
    channels = with_music_in_front(len(first) + len(second))
    channels[: len(first), 2], channels[len(first) :, 5] = first, second
    found = convert(channels)[0] if as_array else film(channels)
    for new, old in [(found[: len(first), 2], first), (found[len(first) :, 5], second)]:
        assert likeness(new, old) < 0.3 and new.std() == pytest.approx(old.std(), rel=0.3)
    assert np.array_equal(found[:, :2], channels[:, :2])


def test_dialogue_between_two_loudspeakers_stays_between_them(film):
    channels = np.zeros((len(speech := said("cori")), 6), np.float32)
    channels[:, :2] = speech[:, None]
    found = film(channels)
    assert np.array_equal(found[:, 0], found[:, 1]) and not found[:, 2:].any()
    assert likeness(found[:, 0], speech) < 0.3 and found[:, 0].std() == pytest.approx(speech.std(), rel=0.2)


def test_a_second_talker_outside_the_centre_is_not_silenced_while_the_first_speaks(film):
    channels = np.zeros((len(first := said("cori")), 6), np.float32)
    channels[:, 2], channels[:, 4] = first, np.resize(said("john"), len(first))
    found = film(channels)
    assert likeness(found[:, 4], channels[:, 4]) < 0.3 and found[:, 4].std() > 0.5 * channels[:, 4].std()


def test_a_film_serves_as_a_reference_by_its_centre(tmp_path):
    channels = with_music_in_front(len(speech := said("cori")))
    channels[:, 2] = speech
    soundfile.write(tmp_path / "film.wav", channels, RATE, "FLOAT")
    (heard,) = Source.of_file(tmp_path / "film.wav").read([(0, len(speech))])
    assert likeness(heard.samples, speech) > 0.999

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from dataset.batching import collate
from dataset.cache.hashing import hash_each
from dataset.extractors import extract
from dataset.split_record import SplitRecord
from tests.timbrel.easyvc.workspace import HOP, RATE, START, spectrum_of, write_config
from timbrel.cli import main
from timbrel.training.config.loading import load_config
from timbrel.training.data.easyvc import with_available_speaker_encoder
from timbrel.training.data.prepare import list_recordings, measure, prepare_data
from util.audio.core import Audio
from util.audio.features import ENERGY
from util.errors import TimbrelError

TRAIN = Path("dump/voices/train_all")


def prepare(decoder, *overrides):
    settings = load_config(write_config(Path(), decoder), overrides).settings
    return prepare_data(with_available_speaker_encoder(settings), list_recordings(settings), torch.device("cpu"))


def first_batch(corpus, features=("content", "prosody", "mel", "wave")):
    (item,) = (item for item in corpus.items["train"] if item.recording.id == "john_1")
    return collate([corpus.example(item, features, 0)], corpus.spectrum, corpus.content_clock)


def dumped(feature):
    return np.load(TRAIN / feature / "john" / "john_1.npy")


def spoken():
    return soundfile.read("wavs/john/1.wav", dtype="float32")[0][round(START * RATE) : round(1.025 * RATE)]


def remove(*patterns):
    for pattern in patterns:
        for folder in Path("dump/voices").glob(f"*/{pattern}"):
            shutil.rmtree(folder)


def ids(corpus, split="train"):
    return sorted(item.recording.id for item in corpus.items[split])


def test_the_dumps_values_reach_a_batch_without_any_audio(workspace):
    shutil.rmtree("wavs")
    before = {path: path.read_bytes() for path in Path("dump").rglob("*.npy")}
    corpus = pickle.loads(pickle.dumps(prepare("GradTTS")))
    batch, hz = first_batch(corpus), dumped("ppgvc_f0")
    frames = len(dumped("ppgvc_mel"))
    assert batch.lengths == (frames,) and ids(corpus, "valid") == ["cori_4", "john_4"] and len(ids(corpus)) == 6
    np.testing.assert_allclose(batch.mel[0], (dumped("ppgvc_mel") + 4) / 8 * 14.5 - 12, atol=1e-5)
    np.testing.assert_array_equal(batch.content[0], dumped("conformer_ppg"))
    np.testing.assert_allclose(batch.content_position[0], np.arange(frames).clip(max=frames - 2), atol=1e-4)
    np.testing.assert_array_equal(batch.voiced[0], hz[:frames] > 0)
    np.testing.assert_allclose(batch.pitch[0, :40], np.interp(range(40), np.flatnonzero(hz), hz[hz > 0]), 1e-6)
    assert {path: path.read_bytes() for path in Path("dump").rglob("*.npy")} == before


def test_the_split_record_knows_the_audio_behind_a_dump(workspace):
    corpus = prepare("GradTTS")
    split_record, recordings = SplitRecord.of(corpus, None), list(corpus.hashes())
    assert [split_record.splits_of(*one) for one in hash_each(recordings, "")] == [{"train"}] * 6 + [{"valid"}] * 2


def test_preparing_alone_fills_the_cache_that_a_run_reads(workspace):
    assert main(["prepare", "-c", str(write_config(workspace, "VITS"))]) == 0
    written = set(Path("dump/timbrel").rglob("*.npy"))
    prepare("VITS")
    assert written and set(Path("dump/timbrel").rglob("*.npy")) == written


def test_slower_content_is_aligned_by_time(workspace):
    batch = first_batch(prepare("TacoAR"))
    assert batch.content_position[0, 1:60].round().tolist() == [frame // 2 for frame in range(1, 60)]


def test_speakers_are_their_mean_vectors_also_if_only_validation_has_them(workspace):
    statistics = measure(prepare("GradTTS"))
    assert statistics.speakers == ("cori", "john", "ljspeech")
    john = np.mean([np.load(path) for path in (TRAIN / "utt_dvec/john").iterdir()], axis=0)
    np.testing.assert_allclose(statistics.speaker_vectors[1], john, 1e-5)
    assert [np.exp(one.centre) for one in statistics.pitch_ranges] == pytest.approx([180, 110, 210], rel=0.08)


@pytest.mark.parametrize("decoder", ["FastSpeech2", "TacoAR"])
def test_standardised_features_are_undone_by_their_statistics(workspace, decoder):
    expected = first_batch(prepare(decoder))
    remove("mel/*/", "bigvgan_mel/*/", "fastspeech2_pitch_energy/*/")
    shutil.rmtree("wavs")
    found = first_batch(prepare(decoder))
    for field in ("mel", "pitch", "voiced", "energy"):
        torch.testing.assert_close(getattr(found, field), getattr(expected, field), atol=1e-4, rtol=1e-5)


def test_dumped_energy_is_on_the_scale_that_conversion_measures(workspace):
    corpus = prepare("TacoAR")
    extractor = load_config("vits").settings.prosody.build(corpus.spectrum)
    measured = extract(Audio(spoken(), RATE), {"prosody": extractor})["prosody"][:, ENERGY]
    assert np.median(np.abs(first_batch(corpus).energy[0].numpy() - measured)) < 0.1


@pytest.mark.parametrize("mel_type", ["norm_mel", "ppgvc_mel", "norm_bigvgan_mel"])
def test_a_spectrogram_that_is_not_dumped_is_computed_alike_and_only_once(workspace, mel_type):
    expected = first_batch(prepare("FastSpeech2", f"mel_type={mel_type}")).mel
    remove("*mel")
    torch.testing.assert_close(
        first_batch(prepare("FastSpeech2", f"mel_type={mel_type}")).mel, expected, atol=0.01, rtol=0
    )
    written = {path: path.stat().st_ino for path in Path("dump/timbrel").rglob("*.npy")}
    prepare("FastSpeech2", f"mel_type={mel_type}")
    assert len(written) == 8 and {path: path.stat().st_ino for path in written} == written


def test_a_waveform_covers_start_to_end_and_pitch_is_tracked_where_none_is_dumped(workspace, caplog):
    remove("ppgvc_f0")
    batch = first_batch(prepare("VITS"))
    assert batch.lengths == (len(spectrum_of("vits_spec", spoken())),)
    assert np.corrcoef(batch.wave[0], spoken()[: batch.lengths[0] * HOP])[0, 1] > 0.9999
    assert 70 < batch.pitch[batch.voiced > 0].median() < 160 and "pitch from audio (8)" in caplog.text


def test_speaker_folders_with_the_datasets_name_are_found(workspace):
    expected = first_batch(prepare("GradTTS"), ["mel"]).mel
    shutil.rmtree("wavs")
    (TRAIN / "ppgvc_mel/john").rename(TRAIN / "ppgvc_mel/voices_john")
    assert torch.equal(first_batch(prepare("GradTTS"), ["mel"]).mel, expected)


@pytest.mark.parametrize(
    ("feature", "spoil", "message"),
    [
        ("conformer_ppg", lambda path: path.unlink(), "has nothing for john_2"),
        ("conformer_ppg", lambda path: path.write_bytes(path.read_bytes()[:999]), "cut short"),
        ("conformer_ppg", lambda path: np.save(path, np.array([{}]), allow_pickle=True), "not a plain NumPy array"),
        ("conformer_ppg", lambda path: np.save(path, np.load(path)[:60]), "content of john_2 is (60, 144)"),
        ("conformer_ppg", lambda path: np.save(path, np.load(path)[:, :9]), "content of john_2"),
        ("conformer_ppg", lambda path: np.save(path, np.arange(90)), "holds int64 (90,)"),
        ("ppgvc_mel", lambda path: np.save(path, np.load(path) * np.nan), "NaN or infinite"),
        ("ppgvc_mel", lambda path: np.save(path, np.load(path).T), "floats (N, 80) belong"),
        ("ppgvc_f0", lambda path: np.save(path, np.load(path)[:30]), "but 30 of prosody"),
    ],
)
def test_a_bad_item_is_skipped_with_its_reason(workspace, caplog, feature, spoil, message):
    spoil(TRAIN / feature / "john" / "john_2.npy")
    assert len(kept := ids(prepare("GradTTS"))) == 5 and "john_2" not in kept and message in caplog.text


def test_long_items_are_left_out_only_if_asked(workspace):
    assert len(ids(prepare("GradTTS", "max_utt_duration=0.8"))) == 6
    assert ids(prepare("GradTTS", "max_utt_duration=0.8", "rm_long_utt=true")) == ["john_1", "ljspeech_1"]


def test_without_speaker_embeddings_they_are_learnt(workspace, caplog):
    remove("utt_dvec")
    corpus = prepare("GradTTS")
    assert corpus.speakers == ("john", "ljspeech") and ids(corpus, "valid") == ["john_4"]
    assert "a learnt embedding for each training speaker" in caplog.text


def test_the_nearest_encoder_is_named_and_another_keeps_the_splits_and_the_spectrum(workspace):
    shutil.rmtree("dump")
    with pytest.raises(TimbrelError, match=r"lacks the encoder hubert_soft.*content.name=facebook/hubert"):
        prepare("TacoAR")
    corpus = prepare("TacoAR", "content.type=cepstral")
    assert len(ids(corpus)) == 6 and ids(corpus, "valid") == ["john_4"]
    batch = first_batch(corpus)
    assert batch.mel.shape[1:] == (batch.pitch.size(1), 100)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train_meta=nowhere.csv", "train_meta: there is no file .*nowhere.csv. Run this from"),
        ("data=wavs", "leave out --data"),
        ("split.held_out_speakers=[john]", "Bad setting split"),
        ('{"max_utt_duration": 0.1, "rm_long_utt": true}', "Raise max_utt_duration"),
        ("speaker.dim=7", "no usable embedding for john, ljspeech.*speaker.type=table"),
    ],
)
def test_data_that_cannot_be_used_is_refused(workspace, override, message):
    with pytest.raises(TimbrelError, match=message):
        prepare("GradTTS", override)


def test_a_waveform_decoder_says_that_it_needs_the_audio(workspace):
    shutil.rmtree("wavs")
    with pytest.raises(TimbrelError, match=r"No training item can be used.*1.wav: No such file"):
        prepare("VITS")

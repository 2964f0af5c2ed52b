import io
import shutil

import numpy as np
import pytest
import soundfile
import torch
from torch.utils.tensorboard import SummaryWriter

from decoder.diffwave import trainer as diffwave
from decoder.diffwave.trainer import DiffWaveTrainer
from tests.helpers import demo_audio, demo_path, fresh_voice, load, logged, names_in, tiny_settings, write_lines
from tests.timbrel.training.helpers import events
from timbrel import Converter
from timbrel.evaluation.utterance import Scores
from timbrel.training import hooks
from timbrel.training.config.loading import load_config
from timbrel.training.validation.validator import fingerprint
from util.errors import TimbrelError

RESTLESS = ["epochs=2", "optimizer.lr=0.1", "valid_freq=1 step", "valid_conversions=1"]


def metric_values(run, name):
    return logged(run, f"valid/{name}")


@pytest.mark.parametrize("model", ["fastspeech2", "source_filter"])  # one with residual correction, and one without
def test_a_preview_and_the_scored_audio_are_what_converter_gives_from_that_checkpoint(train, monkeypatch, model):
    written, scored, add_audio = {}, [], Scores.add_audio
    monkeypatch.setattr(
        SummaryWriter, "add_audio", lambda _, tag, wave, step, rate, time: written.update({tag: (wave, rate)})
    )
    monkeypatch.setattr(
        Scores, "add_audio", lambda self, audio, *rest: scored.append(audio) or add_audio(self, audio, *rest)
    )
    # The second validation reuses the first one's analysis of the source, but must not reuse anything of its weights.
    run = train(model, "retrieval=0.6", "valid_previews=1", "valid_judged=[naturalness]", "valid_conversions=1")
    converter, (converted, rate) = Converter(run / "ckpt" / "epoch_2.pth", device="cpu"), written["preview_1/converted"]
    expected, expected_rate = converter.convert(written["preview_1/real"], speaker="ljspeech")
    assert rate == expected_rate == scored[-1].rate and len(scored) == 2 and expected.std() > 1e-3
    np.testing.assert_allclose(converted, expected, atol=1e-6)
    np.testing.assert_allclose(scored[-1].samples, expected, atol=1e-6)
    without_retrieval, _ = converter.convert(written["preview_1/real"], speaker="ljspeech", retrieval=0)
    assert min(np.abs(one - expected).max() for one in (without_retrieval, scored[0].samples)) > 1e-4


def test_only_the_scores_of_conversions_depend_on_retrieval():
    def scored_on(*overrides):
        return fingerprint([], tiny_settings("flow", *overrides))

    assert scored_on("retrieval=0.5") == scored_on()
    assert scored_on("best_by=similarity", "retrieval=0.5") != scored_on("best_by=similarity")


@pytest.mark.parametrize(("name", "choose"), [("loss", min), ("mel", min), ("naturalness", max), ("similarity", max)])
@pytest.mark.slow
def test_best_follows_the_chosen_metric_in_its_own_direction(train, request, name, choose):
    if name == "similarity":
        request.getfixturevalue("ge2e")
    run = train("fastspeech2", *RESTLESS, f"best_by={name}")
    scores, best = metric_values(run, name), load(run / "ckpt" / "best.pth")
    assert len(set(scores.values())) == 6
    assert (best["iters"], best["score"]) == (choose(scores, key=scores.get), choose(scores.values()))


def test_model_metrics_reach_tensorboard_and_change_no_weight(train, finished_runs, whisper):
    words = ["judges.asr=openai/whisper-tiny", "valid_judged=[cer, naturalness]", "best_by=wer", "valid_conversions=1"]
    run = train("fastspeech2", *words)
    for name in ("wer", "cer", "naturalness"):
        assert [event.step for event in events(run).Scalars(f"valid/{name}")] == [3, 6]
    assert load(run / "ckpt" / "best.pth")["score"] == min(metric_values(run, "wer").values()) > 0.5
    weights = [load(one / "ckpt" / "epoch_2.pth")["model"] for one in (run, finished_runs["fastspeech2"])]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.slow
def test_a_best_by_another_metric_is_moved_aside_and_a_late_loss_waits_for_its_phase(train):
    folder = train("vits", "epochs=1") / "ckpt"
    train("vits", "epochs=2", "best_by=adversarial")
    assert (load(folder / "best.pth")["iters"], load(folder / "superseded_1" / "best.pth")["iters"]) == (6, 3)
    late = train(
        "vits", "epochs=1", "best_by=adversarial", "decoder_params.discriminator.start_step=9", exp_name="late"
    )
    assert names_in(late / "ckpt") == ["epoch_1.pth"]


def test_a_run_stopped_in_its_last_validation_makes_up_for_it_once(train):
    run = train("fastspeech2", "epochs=1")
    whole, best = (run / "metrics.jsonl").read_text(), load(run / "ckpt" / "best.pth")
    write_lines(run / "metrics.jsonl", *whole.splitlines()[:-1])
    (run / "ckpt" / "best.pth").unlink()
    for _ in range(2):
        train("fastspeech2", "epochs=1")
        assert load(run / "ckpt" / "best.pth")["score"] == best["score"]
        assert (run / "metrics.jsonl").read_text() == whole and names_in(run / "ckpt") == ["best.pth", "epoch_1.pth"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["best_by=similarty"], "Did you mean 'similarity'"),
        (["best_by=wer", "judges.asr=none"], "needs judges.asr"),
        (["sources=nowhere"], "nowhere does not exist"),
    ],
)
def test_what_validation_cannot_do_is_refused_before_preparation(train, tmp_path, overrides, message):
    with pytest.raises(TimbrelError, match=message):
        train("flow", *overrides, f"dump_dir={tmp_path / 'dump'}")
    assert not (tmp_path / "dump").exists()


@pytest.mark.parametrize("sources", [None, demo_path("cori", 9)])
@pytest.mark.slow
def test_a_single_speaker_has_someone_elses_speech_converted(train, small_corpus, tmp_path, sources):
    data = shutil.copytree(small_corpus / "john", tmp_path / "anna")
    run = train("flow", "epochs=1", "valid_previews=1", "valid_judged=[naturalness]", data=data, sources=sources)
    sounds = {name: events(run).Audio(f"preview_1/{name}")[-1] for name in ("real", "source", "converted")}
    seconds = {name: soundfile.info(io.BytesIO(one.encoded_audio_string)).duration for name, one in sounds.items()}
    assert seconds["converted"] == seconds["source"] != seconds["real"] and metric_values(run, "naturalness")
    assert Converter(run).convert(demo_path("ljspeech", 1))[0].any()  # the only speaker needs no name
    assert sources is None or seconds["source"] == pytest.approx(demo_audio("cori", 9).seconds, abs=0.011)


def test_only_the_published_diffwave_samples_slowly():
    def is_slow(config):
        return fresh_voice(load_config(config).settings).trainer.samples_slowly

    assert [is_slow(config) for config in ("diffwave", "paper/diffwave", "vits")] == [False, True, False]


def test_a_slow_sampler_is_validated_on_a_few_seconds_and_previews_keep_to_their_share(train, monkeypatch):
    seconds, synthesize = [], DiffWaveTrainer.synthesize
    monkeypatch.setattr(diffwave, "_SLOW_PRODUCTS", 0)
    monkeypatch.setattr(hooks, "_LEAST_PREVIEW_SECONDS", 0)
    monkeypatch.setattr(hooks, "_PREVIEW_SHARE", 0)
    monkeypatch.setattr(
        DiffWaveTrainer,
        "synthesize",
        lambda self, batch: seconds.append(sum(batch.lengths) / 100) or synthesize(self, batch),
    )
    run = train("diffwave", "max_steps=1", "valid_previews=2")
    assert set(seconds) == {1} and len(seconds) <= 3 + 2 and metric_values(run, "spectral_distance")
    assert events(run).Tags()["images"] == ["preview_1/spectrograms"]
    assert "Leaving out previews" in (run / "train.log").read_text()

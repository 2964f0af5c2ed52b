import shutil

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dataset.recordings import DEMO_CORPUS
from tests.helpers import NEEDS_GPU, assert_same_state, copy_demo, demo_path, load, logged, metrics_in, write_lines
from timbrel import Converter
from timbrel.cli import main
from util.audio.core import Audio
from util.audio.writer import write_audio
from util.errors import TimbrelError

PRIOR = f"decoder_params.prior.text={DEMO_CORPUS / 'transcripts.tsv'}"
MATCHING = [PRIOR, "decoder_params.matching={start_step: 1, lengths: [0, 9], replace: always}"]


@pytest.fixture(scope="module")
def partly_transcribed(tmp_path_factory):
    root = copy_demo(tmp_path_factory.mktemp("corpus"), ["john"], range(1, 7))
    (root / "anna").mkdir()
    for number in range(7, 11):
        shutil.copy(demo_path("ljspeech", number), root / "anna" / f"take{number}.opus")
    return root


@pytest.fixture(scope="module")
def run(train_into, partly_transcribed, tmp_path_factory):
    unseen = copy_demo(tmp_path_factory.mktemp("unseen"), ["cori"], [20, 21])
    settings = [*MATCHING, f"valid_sets.unseen={unseen}", "valid_previews=1", "valid_train_items=8"]
    return train_into(tmp_path_factory.mktemp("runs"), "recognizer", *settings, data=partly_transcribed)


@pytest.mark.slow
def test_a_run_logs_its_three_sources_its_errors_and_its_hypotheses(run):
    for tag in ("ctc", "teacher", "matching", "prior_entropy"):
        assert max(logged(run, f"train/{tag}").values()) > 0, tag
    assert all(1 <= count <= 4 for count in logged(run, "train/hypotheses").values())
    for tag in ("unseen/wer", "unseen/cer", "train/cer", "train/proposal_cer"):
        assert logged(run, f"valid/{tag}"), tag
    tags = EventAccumulator(str(run / "tb")).Reload().Tags()
    assert tags["images"] == ["preview_1/posteriorgram"] and tags["tensors"][1:] == ["preview_1/reading/text_summary"]


@pytest.mark.slow
def test_a_run_resumed_after_its_proposal_was_replaced_gives_the_same_weights(train, partly_transcribed, tmp_path):
    def until(epochs, name):
        moved = f"decoder_params.prior.text={shutil.copy(DEMO_CORPUS / 'transcripts.tsv', tmp_path / f'{epochs}.txt')}"
        return (
            train("recognizer", *MATCHING, moved, f"epochs={epochs}", data=partly_transcribed, exp_name=name) / "ckpt"
        )

    first = load(until(1, "broken") / "epoch_1.pth")["model"]
    resumed, unbroken = (load(until(2, name) / "epoch_2.pth") for name in ("broken", "unbroken"))
    assert_same_state(resumed, unbroken)
    assert not torch.equal(*(one["proposal.encoder.stem.weight"] for one in (first, resumed["model"])))


@pytest.mark.slow
def test_a_process_without_hypotheses_or_transcripts_stalls_no_other(train, partly_transcribed):
    implausible = "decoder_params.matching={start_step: 0, lengths: [8, 9]}"
    run = train("recognizer", PRIOR, implausible, "nproc=2", "batch_size=1", "epochs=1", data=partly_transcribed)
    assert set(logged(run, "train/hypotheses").values()) == {0} and (run / "ckpt" / "epoch_1.pth").is_file()
    assert "Skipped" not in (run / "train.log").read_text()


@NEEDS_GPU
def test_it_trains_reads_and_serves_a_decoder_on_a_gpu(train, partly_transcribed):
    on_gpu, source = ["ngpu=auto", "fp16_run=true", "valid_previews=1"], demo_path("cori", 30)
    run = train("recognizer", *MATCHING, *on_gpu, data=partly_transcribed)
    assert main(["transcribe", str(run), str(source), "--beam", "2", "--device", "cuda"]) == 0
    voice = train("fastspeech2", "content.type=recognizer", f"content.name={run}", *on_gpu)
    assert Converter(voice, device="cuda").convert(source, speaker="john")[0].any()


def test_a_transcript_that_cannot_be_learnt_is_named_and_skipped(train, tmp_path):
    data = copy_demo(tmp_path / "data", ["john"], range(1, 4), transcripts=False)
    for number, text in enumerate(["Да, да!", "да " * 300, "yes"], 1):
        write_lines(data / "john" / f"demo_00{number}.txt", text)
    run = train("recognizer", "decoder_params.alphabet=ДА", "split.valid=0", data=data)
    log = (run / "train.log").read_text(encoding="utf-8")
    assert "demo_002.opus: it is too long for its audio" in log and "demo_003.opus: the alphabet lacks e s y" in log
    assert "1 of 3 training items" in log and "Skipped" not in log
    assert sorted(load(run / "ckpt" / "best.pth")["statistics"]["alphabet"]) == sorted(" да")


@pytest.mark.slow
def test_a_voice_keeps_its_encoder_when_the_recogniser_is_gone(run, train, small_corpus, tmp_path):
    own = shutil.copytree(run, tmp_path / "recognizer")
    content = ["content.type=recognizer", f"content.name={own}"]
    voice, source = train("fastspeech2", *content), demo_path("cori", 30)
    expected, _ = Converter(voice).convert(source, speaker="john")
    shutil.rmtree(own)
    np.testing.assert_array_equal(Converter(voice).convert(source, speaker="john")[0], expected)
    assert main(["export", str(voice), "-o", str(tmp_path / "voice.safetensors")]) == 0
    assert str(own).encode() not in (tmp_path / "voice.safetensors").read_bytes()
    no_models = ["--asr", "none", "--speaker-model", "none", "--naturalness", "none"]
    assert main(["evaluate", str(voice), "--count", "1", *no_models, "-o", str(tmp_path / "report")]) == 0
    assert metrics_in(tmp_path / "report")
    for epochs in (3, 4):
        assert (train("fastspeech2", *content, f"epochs={epochs}") / "ckpt" / f"epoch_{epochs}.pth").is_file()

    train("fastspeech2", *content, "epochs=5", pretrained_model=voice / "ckpt" / "epoch_4.pth", reset=True)

    next(voice.glob("encoder_*.safetensors")).unlink()
    with pytest.raises(TimbrelError, match="put that beside its checkpoint"):
        Converter(voice)
    exported = Converter(tmp_path / "voice.safetensors")
    np.testing.assert_array_equal(exported.convert(source, speaker="john")[0], expected)


@pytest.mark.parametrize("flags", [[], ["--beam", "3"], ["--beam", "3", "--prior", "none"]])
def test_transcribe_prints_a_line_a_file_and_goes_on_past_a_bad_one(run, tmp_path, capsys, flags):
    write_audio(silent := tmp_path / "a\tb.wav", Audio(np.zeros(8000, np.float32), 16000))
    bad, speech = write_lines(tmp_path / "bad.wav", "no audio"), demo_path("cori", 30)
    assert main(["transcribe", str(run), str(bad), str(speech), str(silent), *flags]) == 2
    printed = capsys.readouterr()
    (path, reading), quiet = (line.split("\t") for line in printed.out.splitlines())
    assert path == str(speech) and quiet == [str(tmp_path / "a\\tb.wav"), ""] and "bad.wav" in printed.err
    assert reading and set(reading) <= set(load(run / "ckpt" / "best.pth")["statistics"]["alphabet"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["decoder_params.matching.beam=2"], "needs a language model"),
        (["decoder_params.prior.text=absent.txt"], "Cannot read .*absent.txt"),
        (["decoder_params.encoder={causal: true, look_ahead: 99}"], "reach only 4 frames"),
        (["best_by=spectral_distance"], "no such metric"),
        (["losses={ctc: 0, teacher: 0}"], "nothing to learn from"),
        (["losses.teacher=0", "crop_frames=10"], "nothing to learn from"),
        ([*MATCHING, "losses.ctc=0"], "can read already"),
    ],
)
def test_a_mistake_is_refused_before_training(train, overrides, message):
    with pytest.raises(TimbrelError, match=message):
        train("recognizer", *overrides)


def test_a_recogniser_and_a_voice_are_not_taken_for_each_other(run, finished_runs, train, capsys):
    with pytest.raises(TimbrelError, match="is a recogniser, and no voice"):
        Converter(run)
    with pytest.raises(TimbrelError, match="no recogniser"):
        train("flow", "content.type=recognizer", f"content.name={finished_runs['vits']}")
    assert main(["transcribe", str(finished_runs["vits"]), str(demo_path("cori", 1))]) == 2
    assert "no recogniser" in capsys.readouterr().err

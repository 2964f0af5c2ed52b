import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

import timbrel
from tests.helpers import demo_path, names_in
from tests.timbrel.easyvc.workspace import RATE, write_config
from timbrel.cli import main
from timbrel.easyvc.eval_list import read_eval_list, shard
from util.errors import TimbrelError


@pytest.fixture(scope="module")
def trained(pristine, tmp_path_factory):
    """A workspace with two models. One gets no prosody, so a target acts on it through its embedding alone."""
    root = shutil.copytree(pristine, tmp_path_factory.mktemp("trained") / "easyvc")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        words = ["valid_previews=0", "vocoder.iterations=2", "optimizer.lr=0.1", "ema_decay=0"]
        for name in ("none", "ppgvc_f0"):
            timbrel.train(
                write_config(root, "FastSpeech2", pros_enc=name), model_name="fs2", exp_name=name, overrides=words
            )
    return root


@pytest.fixture(autouse=True)
def inside(trained, monkeypatch):
    monkeypatch.chdir(trained)


def easy_inference(output, *targets, voice="exp/fs2/none/ckpt/epoch_1.pth", source="wavs/john/5.wav"):
    flags = ["--model_ckpt", voice, "--model_config", "FastSpeech2.yaml", "--source_wav", source, "--device", "cpu"]
    return main(["easy_inference", *map(str, [*flags, "--target_wav_list", *targets, "--output_wav_path", output])])


def inference(tmp_path, entries, task, *more):
    (tmp_path / "list.json").write_text(json.dumps(entries))
    flags = f"--exp_dir exp/fs2/none --epochs 1 --task {task} --infer_dataset {tmp_path.name}".split()
    status = main(["inference", *flags, "--eval_list", str(tmp_path / "list.json"), *more])
    return status, Path("exp/fs2/none", f"inference_{tmp_path.name}", task, "1")


def entry(name, *targets, source="wavs/john/5.wav"):
    return {
        "ID": name,
        "src_wav": source,
        "trg_wav": targets,
        "duration": 2.0,
        "text": "",
        "src_spk": "",
        "trg_spk": "",
    }


def samples_of(path):
    return soundfile.read(path)[0]


def test_the_target_is_the_mean_of_its_dumped_vectors(tmp_path):
    assert easy_inference(tmp_path / "john.wav", *(f"wavs/john/{number}.wav" for number in (1, 2, 3))) == 0
    assert easy_inference(tmp_path / "cori.wav", "wavs/cori/5.wav") == 0
    timbrel.Converter("exp/fs2/none/ckpt/epoch_1.pth").convert(
        "wavs/john/5.wav", tmp_path / "named.wav", speaker="john"
    )
    john, cori, named = (samples_of(tmp_path / f"{name}.wav") for name in ("john", "cori", "named"))
    assert np.abs(john - named).max() < 1e-4 < 1e-3 < np.abs(john - cori).max()
    assert (soundfile.info(tmp_path / "john.wav").samplerate, soundfile.info(tmp_path / "john.wav").subtype) == (
        RATE,
        "PCM_16",
    )


def test_pitch_moves_to_the_targets(tmp_path):
    def convert():
        assert easy_inference(tmp_path / "out.wav", "wavs/cori/6.wav", voice="exp/fs2/ppgvc_f0/ckpt/epoch_1.pth") == 0
        return samples_of(tmp_path / "out.wav")

    before, contour = convert(), "dump/voices/eval_all/ppgvc_f0/cori/cori_6.npy"
    np.testing.assert_array_equal(convert(), before)
    np.save(contour, 1.5 * np.load(contour))
    assert np.abs(convert() - before).max() > 1e-3


def test_a_list_is_written_in_easyvcs_layout_and_one_shot_takes_the_first_target(tmp_path, capsys):
    entries = [entry("both", "wavs/cori/5.wav", "wavs/ljspeech/1.wav"), entry("first", "wavs/cori/5.wav")]
    status, averaged = inference(tmp_path, entries, "a2a_vc", "--src_resyn")
    assert status == 0 and "Mean real-time factor" in capsys.readouterr().out
    assert names_in(averaged) == ["both_gen.wav", "both_resyn.wav", "first_gen.wav", "first_resyn.wav"]
    _, one_shot = inference(tmp_path, entries, "oneshot_vc", "--sge_task_id", "1", "--sge_n_tasks", "2")
    assert names_in(one_shot) == ["both_gen.wav"]
    assert np.array_equal(samples_of(one_shot / "both_gen.wav"), samples_of(averaged / "first_gen.wav"))
    assert not np.array_equal(samples_of(one_shot / "both_gen.wav"), samples_of(averaged / "both_gen.wav"))


def test_a_bad_entry_stops_no_other(tmp_path, capsys):
    unseen = str(demo_path("cori", 9))
    entries = [entry("a", unseen), entry("b", "wavs/cori/5.wav", source=unseen), entry("c", "wavs/cori/5.wav")]
    status, folder = inference(tmp_path, entries, "m2m_vc")
    printed = capsys.readouterr().out
    assert status == 2 and names_in(folder) == ["c_gen.wav"]
    assert "lacks the speaker encoder utt_dvec" in printed and "converts dumped items only" in printed


def test_an_input_is_never_replaced_and_a_missing_epoch_is_named(tmp_path, capsys):
    assert easy_inference("wavs/cori/5.wav", "wavs/cori/5.wav") == 2 and "one of the inputs" in capsys.readouterr().err
    assert inference(tmp_path, [entry("a", "b")], "a2a_vc", "--epochs", "7")[0] == 2
    assert "saved there: 1" in capsys.readouterr().err


def test_a_voice_with_learnt_speakers_knows_a_target_by_its_folder(finished_runs, tmp_path, capsys):
    flags = {"voice": finished_runs["fastspeech2"], "source": "wavs/cori/5.wav"}
    assert easy_inference(tmp_path / "out.wav", "wavs/john/1.wav", **flags) == 0
    assert easy_inference(tmp_path / "out.wav", "wavs/cori/6.wav", **flags) == 2
    assert easy_inference(tmp_path / "out.wav", "wavs/john/1.wav", "wavs/ljspeech/1.wav", **flags) == 2
    errors = capsys.readouterr().err
    assert "only to the speakers it was trained on" in errors and "several speakers" in errors


@pytest.mark.parametrize("count", [1, 3, 7, 10])
def test_shards_are_contiguous_and_cover_the_list(count):
    assert [one for number in range(1, count + 1) for one in shard(range(7), number, count)] == list(range(7))
    with pytest.raises(TimbrelError, match="from 1 to"):
        shard(range(7), 0, count)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[{", "is not JSON"),
        ("{}", "lists no conversions"),
        ("[3]", "entry 1 needs an ID"),
        (json.dumps([entry("a")]), "at least one trg_wav"),
        (json.dumps([entry("../a", "b")]), "without slashes"),
        (json.dumps([entry("a", "b")] * 2), "'a' 2 times"),
    ],
)
def test_a_bad_list_is_explained(tmp_path, text, message):
    (tmp_path / "list.json").write_text(text)
    with pytest.raises(TimbrelError, match=message):
        read_eval_list(tmp_path / "list.json")

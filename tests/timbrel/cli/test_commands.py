import json
import re
import shutil

import pytest
import soundfile
import torch

from tests.helpers import CONFIGS, ROOT, load, names_in, python, tone
from timbrel.cli import main
from util.audio.writer import write_audio

SCRIPT = ROOT / "train.py"


@pytest.mark.parametrize(
    "words", [[SCRIPT], ["-m", "timbrel"], ["-m", "timbrel", "convert"], ["-m", "timbrel", "compare"]]
)
def test_help_imports_nothing_heavy(tmp_path, words):
    done = python("-X", "importtime", *words, "--help", cwd=tmp_path)
    assert done.returncode == 0 and "usage:" in done.stdout
    heavy = "torch|numpy" if "convert" in words else "torch|numpy|pydantic"  # its flags come from a pydantic model
    assert not re.search(rf"\| +({heavy})$", done.stderr, re.MULTILINE)


def test_a_checkout_that_is_not_installed_says_how_to_install(tmp_path):
    done = python("-S", SCRIPT, "-c", "vits", cwd=tmp_path)  # -S hides every installed package
    assert done.returncode == 2 and "pip install -e ." in done.stderr


@pytest.mark.slow
def test_the_script_trains_with_loader_workers_as_it_does_without(small_corpus, dump_dir, finished_runs, tmp_path):
    words = ["-c", CONFIGS / "vits.yaml", "ngpu=9", "-e", "exp1", "-m", "mine", "--data", small_corpus]
    done = python(SCRIPT, *words, "num_workers=1", f"dump_dir={dump_dir}", cwd=tmp_path, CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stderr) == (0, "")
    assert "ngpu is 9, but this machine has 0" in done.stdout
    assert re.search(r"^epoch 1, step 2: loss \d+\.\d+, mel .* left$", done.stdout, re.MULTILINE)
    assert "%|" not in done.stdout and "\x1b" not in done.stdout
    found, expected = (
        load(run / "ckpt" / "epoch_2.pth") for run in (tmp_path / "exp/mine/exp1", finished_runs["vits"])
    )
    torch.testing.assert_close(found["model"], expected["model"], rtol=0, atol=0)


@pytest.mark.slow
def test_two_processes_train_as_one_does_and_only_the_first_writes(train, small_corpus, dump_dir, tmp_path):
    same = ["decoder_params.prior.dropout=0", "valid_items=1"]  # which leaves the second rank nothing to validate
    words = ["-c", CONFIGS / "vits.yaml", "--data", small_corpus, f"dump_dir={dump_dir}", *same]
    done = python("-m", "timbrel", "train", *words, "nproc=2", "batch_size=2", cwd=tmp_path)
    assert done.returncode == 0 and "UserWarning" not in done.stderr, done.stderr
    run, alone = tmp_path / "exp" / "vits" / "default", train("vits", *same, exp_name="alone")
    assert len(names_in(run / "tb")) == 1
    assert done.stdout.count("Finished") == (run / "train.log").read_text().count("Finished") == 1
    records = [[json.loads(line) for line in (one / "metrics.jsonl").read_text().splitlines()] for one in (run, alone)]
    for two, one in zip(*records, strict=True):
        losses = [key for key in one if key.startswith(("step", "train/", "valid/"))]
        assert [two[key] for key in losses] == pytest.approx([one[key] for key in losses], rel=0.01)


@pytest.mark.slow
def test_a_mistake_found_in_a_training_process_is_one_message(small_corpus, dump_dir, finished_runs, tmp_path):
    words = ["-c", CONFIGS / "vits.yaml", "--data", small_corpus, "-p", finished_runs["vits"] / "ckpt" / "best.pth"]
    overrides = [f"dump_dir={dump_dir}", "nproc=2", "load_only_params=true", "decoder_params.width=32"]
    done = python(SCRIPT, *words, *overrides, cwd=tmp_path)
    assert done.returncode == 2 and "width: 16 -> 32" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.slow
def test_without_the_hub_the_message_names_the_offline_setting(tmp_path):
    done = python("-m", "timbrel", "demo", cwd=tmp_path, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path / "empty"))
    assert done.returncode == 2 and "content.type=cepstral" in done.stderr and "Traceback" not in done.stderr
    assert "demo corpus" in done.stdout


@pytest.mark.slow
def test_the_demo_says_where_its_audio_is(small_corpus, dump_dir, tmp_path, capsys):
    overrides = [
        f"data={small_corpus}",
        f"dump_dir={dump_dir}",
        "content.type=cepstral",
        "max_steps=2",
        "valid_previews=0",
    ]
    assert main(["demo", "-l", str(tmp_path), *overrides]) == 0
    printed = capsys.readouterr().out
    paths = re.findall(r"^  (.*\.wav)$", printed, re.MULTILINE)
    assert len(paths) == 2 and all(soundfile.info(path).duration > 1 for path in paths)
    assert "--logdir" in printed


@pytest.mark.slow
def test_prepare_leaves_training_nothing_to_extract(train, small_corpus, tmp_path, capsys):
    dump = f"dump_dir={tmp_path / 'dump'}"
    assert main(["prepare", "-c", str(CONFIGS / "fastspeech2.yaml"), "--data", str(small_corpus), dump]) == 0
    assert "12 newly prepared" in capsys.readouterr().out
    assert "0 newly prepared, 12 already" in (train("vits", dump, "max_steps=1") / "train.log").read_text()


@pytest.fixture
def workplace(tmp_path, monkeypatch, finished_runs):
    monkeypatch.chdir(tmp_path)
    shutil.copy(finished_runs["vits"] / "ckpt" / "best.pth", "voice.pth")
    for name in ("a.wav", "b.flac", "other/a.flac"):
        write_audio(tmp_path / name, tone(150, 0.3))
    (tmp_path / "junk").mkdir()
    (tmp_path / "junk" / "bad.wav").write_text("not audio")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train -c nothing.yaml", "no config file"),
        ("train -c vits --data nowhere", "nowhere does not exist"),
        ("train -c vits --data junk content.type=cepstral", "No usable audio"),
        ("train -c vits -p nothing.pth", "nothing.pth does not exist"),
        ("train -c vits -l a.wav", "Cannot write to"),
        ("convert nothing a.wav -o out.wav", "nothing does not exist"),
        ("convert junk a.wav -o out.wav", "holds no checkpoint"),
        ("convert voice.pth a.wav -o out.wav", "--speaker. Choose from: john, ljspeech"),
        ("convert voice.pth a.wav --speaker jon -o out.wav", "Did you mean 'john'"),
        ("convert voice.pth junk/bad.wav --speaker john -o out.wav", "damaged, or not audio"),
        ("convert voice.pth absent.wav --speaker john -o out.wav", "No such file"),
        ("convert voice.pth a.wav --speaker john -o out.txt", ".wav, .flac"),
        ("convert voice.pth a.wav --speaker john -o b.flac", "--overwrite"),
        ("convert voice.pth a.wav b.flac --speaker john -o . --overwrite", "one of the sources"),
        ("convert voice.pth a.wav b.flac --speaker john -o out.wav", "need a folder"),
        ("convert voice.pth a.wav other/a.flac --speaker john -o out", "would both become"),
        ("convert voice.pth a.wav --speaker john -o out.wav --device tpu", "no device 'tpu'"),
    ],
)
@pytest.mark.slow
def test_a_mistake_exits_with_2_and_says_how_to_fix_it(workplace, capsys, command, message):
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert not list(workplace.glob("out*"))


def test_several_sources_fill_a_folder_and_a_bad_one_stops_no_other(workplace, capsys):
    assert main(["convert", "voice.pth", "a.wav", "junk/bad.wav", "b.flac", "--speaker", "john", "-o", "out"]) == 2
    assert "bad.wav" in capsys.readouterr().out
    assert names_in(workplace / "out") == ["a.wav", "b.wav"]
    assert main(["convert", "voice.pth", "a.wav", "--speaker", "john", "-o", "out", "--overwrite"]) == 0

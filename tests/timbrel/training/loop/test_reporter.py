import contextlib
import io
import json
import os
import re
import sys

import pytest
import soundfile
import yaml

from tests.helpers import CONFIGS, ROOT, load, names_in
from tests.timbrel.training.helpers import events
from timbrel.training.config.loading import load_config


def test_the_folder_holds_both_configs_a_log_and_the_checkpoints(finished_runs):
    run = finished_runs["vits"]
    assert (run / "config.yaml").read_bytes() == (CONFIGS / "vits.yaml").read_bytes()
    resolved = yaml.safe_load((run / "config.resolved.yaml").read_text())
    assert resolved["valid_previews"] == 1 and resolved["decoder_params"]["flow"]["kernel"] == 5
    assert load_config(run / "config.resolved.yaml").settings.model_dump(mode="json") == resolved
    assert load(run / "ckpt" / "epoch_2.pth")["config"] == resolved
    assert names_in(run / "ckpt") == ["best.pth", "epoch_1.pth", "epoch_2.pth"]
    assert "Finished at step 6" in (run / "train.log").read_text()


def test_tensorboard_has_named_losses_rates_norms_and_throughput(finished_runs):
    losses = ["loss", "mel", "kl", "adversarial", "feature_matching", "discriminator"]
    assert set(events(finished_runs["vits"]).Tags()["scalars"]) == {
        *(f"{split}/{name}" for split in ("train", "valid", "best") for name in losses),
        *(f"{kind}/{phase}" for kind in ("learning_rate", "grad_norm") for phase in ("generator", "discriminator")),
        *(f"seconds_per_step/{stage}" for stage in ("data", "forward", "backward", "optimizer")),
        "valid/spectral_distance",
        "best/spectral_distance",
        "throughput/steps_per_second",
        "throughput/audio_seconds_per_second",
    }


@pytest.mark.parametrize("model", ["fastspeech2", "vits"])
def test_each_validation_has_a_plot_and_three_different_sounds(finished_runs, model):
    found = events(finished_runs[model])
    assert [image.step for image in found.Images("preview_1/spectrograms")] == [3, 6]
    sounds = [
        found.Audio(f"preview_1/{name}")[-1].encoded_audio_string for name in ("real", "reconstructed", "converted")
    ]
    waves = [soundfile.read(io.BytesIO(sound))[0] for sound in sounds]
    assert len(set(sounds)) == 3 and len({len(wave) for wave in waves}) == 1
    assert all(wave.std() > 1e-3 for wave in waves)


def test_best_is_the_checkpoint_with_the_lowest_validation_score(train):
    run = train("fastspeech2", "epochs=4", "optimizer.lr=0.5", "valid_freq=1 step")
    records = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    scores = {record["step"]: record["valid/spectral_distance"] for record in records if "valid/loss" in record}
    assert load(run / "ckpt" / "best.pth")["iters"] == min(scores, key=scores.get) != max(scores)


def test_curves_do_not_double_back_after_going_back(train):
    run = train("fastspeech2", "epochs=3", "valid_previews=1")
    train("fastspeech2", "epochs=2", pretrained_model=run / "ckpt" / "epoch_1.pth")
    assert names_in(run / "previews") == ["3", "6"]
    assert [event.step for event in events(run).Scalars("train/loss")] == [2, 4, 6]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.slow
def test_a_terminal_gets_a_bar_with_the_loss_and_the_time_left(small_corpus, dump_dir, tmp_path):
    import pty
    import subprocess
    import termios

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    arguments = ["-c", CONFIGS / "fastspeech2.yaml", "--data", small_corpus, f"dump_dir={dump_dir}"]
    shown = b""
    with subprocess.Popen([sys.executable, ROOT / "train.py", *arguments], cwd=tmp_path, stdout=terminal) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0
    assert re.search(r"\r *\d+%\|.*\| epoch \d, step \d, loss \d\.\d+, \d\d:\d\d left", shown.decode())

"""No sentence of the training speech can be recovered from an exported voice."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.helpers import ROOT, demo_path
from timbrel import Converter
from timbrel.cli import main

RELEASE = ROOT / "tests" / "fixtures" / "release_1"
PERIOD = 0.02  # of Whisper's frames, in seconds


def exported(voice, path):
    assert main(["export", str(voice), "-o", str(path)]) == 0
    return {name: one.float() for name, one in load_file(path).items() if name.startswith("frames.")}


def recovered_seconds(rows, spoken):
    """The longest stretch of the `spoken` frames that can be put together from `rows`.

    The rows are tried in their own order, and chained by a linear model of what comes 80 ms later. That model is
    fitted to the very speech that is sought, which is more than a stranger could do.
    """
    rows, spoken = (torch.nn.functional.normalize((one - spoken.mean(0)) / spoken.std(0)) for one in (rows, spoken))
    earlier, later = spoken[:-4], spoken[4:]
    follows = torch.linalg.solve(earlier.T @ earlier + 0.1 * torch.eye(spoken.shape[1]), earlier.T @ later)
    scores, chain = rows @ follows @ rows.T, [0]
    for _ in rows[1:]:
        scores[:, chain[-1]] = -np.inf
        chain.append(int(scores[chain[-1]].argmax()))
    places, longest = (rows @ spoken.T).topk(4).indices.tolist(), 0
    for order in range(len(rows)), chain:
        lengths = {}  # of the stretches that end at each place
        for row in order:
            lengths = {
                place: max(
                    (length + place - last for last, length in lengths.items() if 0 < place - last <= 8), default=0
                )
                for place in places[row]
            }
            longest = max(longest, *lengths.values())
    return longest * PERIOD


@pytest.mark.slow
@pytest.mark.usefixtures("whisper")
def test_no_sentence_can_be_put_together_from_an_export(train, tmp_path):
    content = "content={type: whisper, name: openai/whisper-tiny, layer: 2}"
    run = train("source_filter", "max_steps=1", "single_speaker=true", content)
    spoken = load_file(run / "frames.safetensors")["frames.0.content"].float()
    shuffled = spoken[::4][torch.randperm(len(spoken[::4]), generator=torch.Generator().manual_seed(0))]
    (rows,) = exported(run, tmp_path / "voice.safetensors").values()
    assert recovered_seconds(spoken, spoken) > 3 and recovered_seconds(shuffled, spoken) > 2  # so order is not all
    assert recovered_seconds(rows, spoken) < 1


@pytest.mark.parametrize("trainer", ["flow", "vits"])
def test_a_released_file_is_exported_again_without_its_frames_and_still_retrieves(trainer, tmp_path):
    old = RELEASE / trainer / "voice.safetensors"
    new, single = exported(old, tmp_path / "new.safetensors"), load_file(old)["frames.0.content"].float()
    assert {name.split(".")[2] for name in new} <= {"centroids", "decoded", "residual"}
    assert len(new["frames.0.centroids"]) < len(single) and torch.cdist(new["frames.0.centroids"], single).min() > 0.01
    converter, source = Converter(tmp_path / "new.safetensors"), demo_path("cori", 1)
    assert not np.array_equal(*(converter.convert(source, speaker="john", retrieval=one)[0] for one in (0, 1)))


def test_a_live_voice_is_exported_without_frames(live_run, tmp_path):
    assert not exported(live_run, tmp_path / "live.safetensors")

"""Make the ready voices, each a blend of many people: python scripts/make_ready_voices.py FOLDER

FOLDER has a subfolder for each person. They are sorted by F0, and each voice averages the embeddings of those around
one quantile. It must be run again whenever the shipped base changes.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from dataset.batching import Example, collate
from dataset.extractors import MelExtractor, extract
from dataset.layouts.folders import audio_files
from decoder.adaptive.trainer import AdaptiveTrainer
from model.stored import READY_FILE, StoredModel
from util.audio.features import PITCH, VOICED
from util.audio.pitch import PitchRange
from util.audio.reader import read_audio

_QUANTILES = {"bass": 0.08, "tenor": 0.33, "alto": 0.66, "soprano": 0.9}
_PEOPLE = 8  # in a blend


@torch.no_grad()
def main(folder: Path) -> None:
    base = StoredModel.of_base("base_decoder")
    spectrum, trainer, content = (
        base.settings.spectrum,
        base.voice().trainer,
        base.settings.content.build(torch.device("cpu")),
    )
    assert isinstance(trainer, AdaptiveTrainer)
    tracker, people = base.settings.prosody.build(spectrum), []
    for person in sorted(filter(Path.is_dir, folder.iterdir())):
        audio = read_audio(min(audio_files(person)))
        prosody = extract(audio, {"prosody": tracker})["prosody"]
        if pitch := PitchRange.measure([prosody[prosody[:, VOICED] > 0, PITCH]]):
            people.append((pitch, audio, prosody))
    people.sort(key=lambda one: one[0].centre)
    voices = {}
    for name, quantile in _QUANTILES.items():
        rows = []
        for pitch, audio, prosody in people[max(0, round(quantile * len(people)) - _PEOPLE // 2) :][:_PEOPLE]:
            features = extract(audio, {"content": content, "mel": MelExtractor(spectrum)}) | {"prosody": prosody}
            batch = collate([Example(name, features, 0, 0, len(prosody), 0)], spectrum, content.clock)
            rows.append(np.r_[pitch.centre, pitch.spread, trainer.embedding(trainer.sums_by_speaker([batch])[0])])
        voices[name] = torch.tensor(np.mean(rows, axis=0), dtype=torch.float32)
    READY_FILE.parent.mkdir(exist_ok=True)
    save_file(voices, READY_FILE)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

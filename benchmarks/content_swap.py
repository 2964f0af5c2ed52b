"""Does a decoder use its content? Compare held-out spectral distance with and without another sentence's.

python benchmarks/content_swap.py exp/flow/exp1

Pitch, energy and the speaker stay right, and they alone already predict much of the mel.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from dataset.batching import Example, collate
from dataset.corpus import Corpus, Item
from decoder.layers.masking import frame_l1
from model.checkpoint import Checkpoint
from model.files.checkpoints import find_checkpoint
from model.voice import Voice
from timbrel.training.config.loading import load_config
from timbrel.training.data.prepare import list_recordings, prepare_data


def with_content_of(donor: Item, example: Example, corpus: Corpus) -> Example:
    """The donor's content, stretched to the example's length."""
    content = corpus.example(donor, ["content"], seed=0).features["content"]
    frames = np.linspace(0, len(content) - 1, len(example.features["content"])).round().astype(int)
    return replace(example, features={**example.features, "content": content[frames]})


def distance(voice: Voice, example: Example, corpus: Corpus) -> float:
    batch = collate([example], corpus.spectrum, corpus.content_clock)
    return frame_l1(voice.to_mel(voice.synthesize(batch)), batch.mel, batch.mask).item() / example.frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="a run's folder; each speaker needs two held-out recordings")
    parser.add_argument("--split", choices=["valid", "test"], default="valid")
    arguments = parser.parse_args()

    settings = load_config(arguments.run / "config.resolved.yaml").settings
    corpus = prepare_data(settings, list_recordings(settings), torch.device("cpu"))
    voice = Checkpoint.load(find_checkpoint(arguments.run)).voice()
    pairs: list[list[float]] = []
    for speaker in range(len(corpus.speakers)):
        items = [item for item in corpus.items[arguments.split] if item.speaker == speaker and item.start == 0]
        if len(items) < 2:
            parser.error(f"{corpus.speakers[speaker]} has fewer than two recordings in the {arguments.split} split")
        for item, donor in zip(items, items[1:] + items[:1], strict=True):
            own = corpus.example(item, ["content", "prosody", "mel"], seed=len(pairs))
            pairs.append([distance(voice, example, corpus) for example in (own, with_content_of(donor, own, corpus))])
    right, wrong = np.array(pairs).T
    print(
        f"spectral distance {right.mean():.3f} with its own content, {wrong.mean():.3f} with another sentence's; "
        f"lower in {(right < wrong).sum()} of {len(pairs)} recordings"
    )


if __name__ == "__main__":
    main()

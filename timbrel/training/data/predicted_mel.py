"""Predicted mel spectrograms in place of the real ones, so that a vocoder trains on what it will be given."""

from dataclasses import replace
from pathlib import Path

import torch

from dataset.batching import collate
from dataset.cache.folders import keep_while
from dataset.cache.hashing import hash_file
from dataset.corpus import Corpus
from model.stored import StoredModel
from util.errors import TimbrelError, name_few
from util.log import with_progress
from util.seeds import derive_seed


def with_predicted_mel(corpus: Corpus, place: Path, device: torch.device) -> Corpus:
    """Return the corpus with the mel spectrograms that the decoder at `place` predicts for it, which are cached."""
    voice = (stored := StoredModel.of_checkpoint(place)).voice()
    voice.trainer.to(device)
    known = voice.statistics.speakers
    is_alone = len(known) == len(corpus.speakers) == 1
    if (unseen := set(corpus.speakers) - set(known)) and not (is_alone or voice.settings.speaker.takes_references):
        raise TimbrelError(
            f"Bad setting mel_from: {place} cannot synthesise {name_few(unseen)}.", "Give its own --data.", key="data"
        )
    store = corpus.store.with_other("mel", {"version": 1, "decoder": hash_file(stored.path)})
    keep_while(store, store.root)
    items = [item for some in (*corpus.items.values(), *corpus.valid_sets.values()) for item in some]
    for item in with_progress([item for item in items if store.missing(item.audio_hash)], "Predicting mels"):
        name = corpus.speakers[item.speaker]
        example = corpus.training_example(item, ["content", "prosody"], derive_seed(item.audio_hash))
        example = replace(example, speaker=known.index(name) if name in known else 0)
        mel = voice.synthesize(collate([example], corpus.spectrum, corpus.content_clock))
        store.write(item.audio_hash, {"mel": mel[0].float().cpu().numpy()})
    return replace(corpus, store=store, sources=[])

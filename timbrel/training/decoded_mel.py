"""A decoder's own spectra in place of the real ones, so that a vocoder learns to speak from what it will be given."""

from dataclasses import replace
from pathlib import Path

import torch

from dataset.batching import collate
from dataset.cache import keep_while
from dataset.corpus import Corpus
from dataset.hashing import hash_file
from model.checkpoint import Checkpoint
from model.content.easyvc import EasyVCContentSettings
from model.files.checkpoints import find_checkpoint
from timbrel.training.settings import RunSettings
from util.errors import TimbrelError, name_few
from util.progress import with_progress
from util.seeds import derive_seed

_TAKEN = ("spectrum", "content", "prosody", "speaker")


def with_decoders_features(settings: RunSettings) -> RunSettings:
    """The decoder that `mel_from` names decides what is extracted."""
    if settings.mel_from is None:
        return settings
    if settings.trainer_class.converts or settings.trainer_class.output != "wave":
        raise TimbrelError(f"Bad setting mel_from: it is for a vocoder, and not for {settings.trainer}. Leave it out.")
    path = find_checkpoint(Path(settings.mel_from))
    decoder = Checkpoint.load(path, lazily=True).model_settings().with_encoder_near(path)
    if decoder.trainer_class.output != "mel":
        raise TimbrelError(f"Bad setting mel_from: {decoder.trainer} gives no mel spectrum. Name a decoder that does.")
    if "pitch" not in decoder.prosody_inputs:
        raise TimbrelError("Bad setting mel_from: that decoder does not follow the real pitch. Train without it.")
    if isinstance(decoder.content, EasyVCContentSettings):
        raise TimbrelError("Bad setting mel_from: that decoder reads an EasyVC dump. Train the vocoder without it.")
    return settings.model_copy(update={key: getattr(decoder, key) for key in _TAKEN})


def with_decoded_mel(corpus: Corpus, place: Path, device: torch.device) -> Corpus:
    """Each item is synthesised once as its own speaker, and cached."""
    path = find_checkpoint(place)
    voice = Checkpoint.load(path).voice()
    voice.trainer.to(device)
    known = voice.statistics.speakers
    is_alone = len(known) == len(corpus.speakers) == 1
    if (strangers := set(corpus.speakers) - set(known)) and not (is_alone or voice.settings.speaker.takes_references):
        raise TimbrelError(f"Bad setting mel_from: {place} cannot speak as {name_few(strangers)}. Give its own --data.")
    store = corpus.store.with_other("mel", {"version": 1, "decoder": hash_file(path)})
    keep_while(store, store.root)
    items = [item for some in (*corpus.items.values(), *corpus.valid_sets.values()) for item in some]
    for item in with_progress([item for item in items if store.missing(item.audio_hash)], "Decoding spectra"):
        name = corpus.speakers[item.speaker]
        example = corpus.training_example(item, ["content", "prosody"], derive_seed(item.audio_hash))
        example = replace(example, speaker=known.index(name) if name in known else 0)
        mel = voice.synthesize(collate([example], corpus.spectrum, corpus.content_clock))
        store.write(item.audio_hash, {"mel": mel[0].float().cpu().numpy()})
    return replace(corpus, store=store, sources=[])

"""Named validation sets: folders of recordings that are scored beside the validation split."""

from collections.abc import Sequence
from dataclasses import replace

from dataset.corpus import Item
from dataset.recordings import Recording
from util.errors import TimbrelError, name_few
from util.log import log


def of_known_speakers(name: str, recordings: Sequence[Recording], speakers: Sequence[str]) -> list[Recording]:
    """Validation rebuilds each recording in its own voice, so the model must have that voice."""
    if len(speakers) == 1 and all("/" not in recording.name for recording in recordings):
        return [replace(recording, speaker=speakers[0]) for recording in recordings]  # whatever the folder's name
    strangers = {recording.speaker for recording in recordings}.difference(speakers)
    if not (known := [recording for recording in recordings if recording.speaker not in strangers]):
        raise TimbrelError(
            f"Bad setting valid_sets.{name}: it has only {name_few(strangers)}, and none of the speakers that are "
            f"trained ({name_few(speakers)}). Put its recordings in a subfolder named after their speaker."
        )
    if strangers:
        log.warning(f"valid_sets.{name}: leaving out {name_few(strangers)}, whom the model is not trained on.")
    return known


def warn_if_trained_on(name: str, items: Sequence[Item], training: Sequence[Item]) -> None:
    trained = {item.audio_hash for item in training}
    if heard := {item.recording.name for item in items if item.audio_hash in trained}:
        log.warning(f"valid_sets.{name} will flatter the model: training has {len(heard)} of it ({name_few(heard)}).")

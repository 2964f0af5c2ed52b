"""The demo: train the `voice` recipe briefly, then convert a sentence that it never saw."""

from collections.abc import Iterable, Sequence

from timbrel.converter import Converter
from timbrel.training.callbacks import Callback
from timbrel.training.run import launch_run
from timbrel.training.setup.resuming import config_for_run
from timbrel.training.setup.run_folder import RunFolder
from util.audio.reader import read_audio
from util.audio.writer import write_audio
from util.errors import TimbrelError
from util.log import log

_CONFIG = "voice"
_SHORTER = ("single_speaker=false", "max_minutes=2", "perturbation.copies=1")  # and on all three voices


def run_demo(log_dir: str, exp_name: str, overrides: Iterable[str], callbacks: Sequence[Callback] = ()) -> None:
    """Train, and leave the source and its conversions in the run's `audio` folder."""
    folder = RunFolder.named(log_dir, _CONFIG, exp_name)
    config = config_for_run(folder, _CONFIG, [*_SHORTER, *overrides])
    corpus = launch_run(config, folder, None, callbacks=callbacks).corpus
    held_out = corpus.items["test"] or corpus.items["valid"]
    if not held_out:
        raise TimbrelError("The demo needs a held-out sentence to convert. Leave `split` and `data` as they are.")
    recording = held_out[0].recording

    converter = Converter(folder.path, device="cpu")
    source = folder.path / "audio" / f"source_{recording.speaker}.wav"
    write_audio(source, read_audio(recording.path, recording.span))
    outputs = {
        name: source.with_name(f"converted_to_{name}.wav") for name in corpus.speakers if name != recording.speaker
    }
    for speaker, output in outputs.items():
        converter.convert(source if recording.span else recording.path, output, speaker=speaker, overwrite=True)
    log.info(f"Converted a held-out sentence: {recording.text or recording.name}")
    log.info("Listen to:" + "".join(f"\n  {path}" for path in [source, *outputs.values()]))

"""Converting the entries of an EasyVC eval list, and going on past a bad one."""

import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from timbrel.conversion.easyvc_targets import ReferenceConverter
from timbrel.easyvc.eval_list import Conversion
from util.audio_files import write_audio
from util.errors import TimbrelError
from util.log import log
from util.progress import with_progress


def convert_listed(
    converter: ReferenceConverter, conversions: Sequence[Conversion], folder: Path, one_shot: bool, resynthesise: bool
) -> None:
    """With `one_shot`, only an entry's first target counts."""
    factors = []
    for entry in with_progress(conversions, "Converting"):
        began = time.perf_counter()
        try:
            targets = entry.targets[:1] if one_shot else entry.targets
            seconds = converter.convert(entry.source, targets, folder / f"{entry.id}_gen.wav")
        except TimbrelError as error:
            log.warning(f"Skipping {entry.id}. {error}")
            continue
        factors.append((time.perf_counter() - began) / seconds)
        if resynthesise:
            write_audio(folder / f"{entry.id}_resyn.wav", converter.resynthesised(entry.source))
    if factors:
        log.info(f"Wrote {len(factors)} conversions to {folder}. Mean real-time factor: {fmean(factors):.3f}")
    if failures := len(conversions) - len(factors):
        raise TimbrelError(f"{failures} of {len(conversions)} entries could not be converted, for the reasons above.")

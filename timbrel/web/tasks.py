"""The work of each kind of job in the studio, which calls the same functions as the commands."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from timbrel.web.jobs import Job
from timbrel.web.workspace import Workspace
from util.errors import TimbrelError
from util.files import atomic_write

Tell = Callable[..., None]  # sets fields of the job's status
_COLUMNS, _ROWS, _FFT_SECONDS, _TOP_HZ, _RANGE_DB = 900, 200, 0.03, 12000, 75


def train(job: Job, workspace: Workspace, tell: Tell) -> None:
    from timbrel.training.run import train

    train(**job.request["arguments"])


def demo(job: Job, workspace: Workspace, tell: Tell) -> None:
    from timbrel.demo import run_demo

    run_demo("exp", "demo", ())


def convert(job: Job, workspace: Workspace, tell: Tell) -> None:
    from timbrel.conversion.options import ValueOptions
    from timbrel.converter import Converter
    from timbrel.evaluation.folder import unique_name

    request, results = job.request, list[dict[str, Any]]()
    converter, count = Converter(workspace.existing(request["voice"])), len(request["uploads"])
    options = {name: value for name, value in request.items() if name in ValueOptions.model_fields and name != "format"}
    for done, upload in enumerate(request["uploads"]):
        source = workspace.existing(upload, workspace.own / "uploads")
        name = unique_name(source.stem, [Path(one["file"]).stem for one in results if "file" in one], reference=True)
        try:
            output = job.folder / "results" / f"{name}{_suffix_for(source, request['format'])}"
            converter.convert(
                source, output, progress=lambda share: tell(progress=(len(results) + share) / count), **options
            )
            write_preview(output, job.folder / "previews" / f"{done}_result.flac")
            results.append({"source": source.name, "file": output.name})
        except TimbrelError as error:
            results.append({"source": source.name, "error": workspace.describe(error.problem)})
        tell(results=results)
    if not (files := [one["file"] for one in results if "file" in one]):
        raise TimbrelError(results[0]["error"] if count == 1 else "None of the files could be converted.")
    if len(files) > 1:
        with atomic_write(job.folder / "results.zip") as file, zipfile.ZipFile(file, "w") as archive:
            for name in files:
                archive.write(job.folder / "results" / name, name)


def compare(job: Job, workspace: Workspace, tell: Tell) -> None:
    from timbrel.evaluation.candidate import Candidate, Changes
    from timbrel.evaluation.folder import ReportFolder, name_of_run, unique_name
    from timbrel.evaluation.run import Request, evaluate
    from timbrel.evaluation.testset.protocol import Selection
    from util.devices import choose_device

    voices: list[Candidate] = []
    for place in map(workspace.existing, job.request["voices"]):
        voices.append(Candidate.load(unique_name(name_of_run(place), [one.name for one in voices]), place, Changes()))
    voices.sort(key=lambda voice: voice.is_exported)  # the first decides the recordings, and a run knows its own
    data = job.request["recordings"] and str(workspace.existing(job.request["recordings"], workspace.recordings))
    if voices[0].is_exported and not data:
        raise TimbrelError("A voice file does not say where its recordings are. Choose them as well.")
    selection = Selection(data, None, None, None, job.request["count"])
    request = Request(ReportFolder(job.folder / "report"), selection, {}, choose_device(None), 0)
    with request.folder.claimed():
        evaluate(voices, request, {})


TASKS = {"train": train, "resume": train, "demo": demo, "convert": convert, "compare": compare}


def _suffix_for(source: Path, audio_format: str) -> str:
    """Choose a result's extension. A video stays a video, in its own format if that can be written."""
    import av

    from util.audio.decoding import open_container, picture_start
    from util.audio.writer import OUTPUT_FORMATS

    try:
        with open_container(source) as container:
            if picture_start(container) is None:
                return f".{audio_format}"
    except (av.FFmpegError, ValueError):  # converting it will say what is wrong
        return f".{audio_format}"
    own = OUTPUT_FORMATS.get(source.suffix.lower())
    return source.suffix.lower() if own and own.holds_video else ".mkv"


def write_preview(path: Path, preview: Path) -> None:
    """Write a result as mono FLAC, which every browser plays and seeks in, with its spectrogram beside it."""
    from matplotlib.image import imsave

    from timbrel.conversion.analysis.sources import Source
    from util.audio.core import mix_down
    from util.audio.writer import SYNTHETIC_COMMENT, write_blocks
    from util.log import silenced

    with silenced():  # the conversion has given any warnings already
        source = Source.of_file(path)
    blocks = (mix_down(block, source.channel).clip(-1, 1) for block in source.blocks())
    write_blocks(preview, blocks, source.rate, source.length, SYNTHETIC_COMMENT)
    size = round(_FFT_SECONDS * source.rate)
    starts = np.linspace(0, max(0, source.length - size), _COLUMNS).astype(int)
    windows = [
        np.pad(one.samples, (0, size - len(one.samples)))
        for one in source.read([(n, min(n + size, source.length)) for n in starts])
    ]
    decibels = 20 * np.log10(np.abs(np.fft.rfft(np.hanning(size) * windows, 2 * size)) + 1e-6)
    hz = 700 * np.expm1(np.linspace(np.log1p(_TOP_HZ / 700), 0, _ROWS))  # on the mel scale
    picture = [np.interp(hz, np.fft.rfftfreq(2 * size, 1 / source.rate), column, right=-120) for column in decibels]
    top = max(decibels.max(), -30)
    imsave(preview.with_suffix(".png"), np.transpose(picture), vmin=top - _RANGE_DB, vmax=top, cmap="magma")

"""The work of each kind of job in the studio, which calls the same functions as the commands."""

import shutil
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from timbrel.web.jobs import Job
from timbrel.web.workspace import Workspace
from util.errors import TimbrelError
from util.files import atomic_write
from util.text import nfc

if TYPE_CHECKING:
    from timbrel.training.callbacks import Callback

Tell = Callable[..., None]  # sets fields of the job's status
_COLUMNS, _ROWS, _FFT_SECONDS, _TOP_HZ, _RANGE_DB = 900, 200, 0.03, 12000, 75


def clone(job: Job, workspace: Workspace, tell: Tell) -> None:
    from timbrel.cloning import clone

    request, data = job.request, workspace.existing(job.request["arguments"]["data"])
    # The file's name becomes the speaker's. That is the folder's in a run too, so the two can be compared.
    made = job.folder / f"{nfc(data.name)}.safetensors"
    clone(data, made, keep_other_speakers=request["keep_other_speakers"], progress=lambda share: tell(progress=share))
    (path := workspace.place(request["voice"])).parent.mkdir(exist_ok=True)
    free = next(one for n in count(1) if not (one := path.with_stem(f"{path.stem} {n}") if n > 1 else path).exists())
    shutil.move(made, free)
    tell(voice=workspace.id_of(free))


def train(job: Job, workspace: Workspace, tell: Tell) -> None:
    from timbrel.training.run import train

    train(**job.request["arguments"], callbacks=_stopping(job, tell))


def demo(job: Job, workspace: Workspace, tell: Tell) -> None:
    from timbrel.demo import run_demo

    run_demo("exp", "demo", (), _stopping(job, tell))


def _stopping(job: Job, tell: Tell) -> "list[Callback]":
    """Make the callbacks that stop a run with a validation. A signal would leave the voice with older weights."""
    from timbrel.training.callbacks import Callback, Progress

    def stop_if_asked(progress: Progress) -> None:
        if job.stop_file.exists():
            progress.stop()

    def end(progress: Progress) -> None:
        if job.stop_file.exists():
            raise KeyboardInterrupt
        tell(stops_itself=False)

    begin = Callback(lambda progress: tell(stops_itself=True), "start")
    return [begin, Callback(stop_if_asked, "1 step"), Callback(stop_if_asked, "validation"), Callback(end, "end")]


def speakers(job: Job, workspace: Workspace, tell: Tell) -> None:
    from timbrel.conversion.analysis.sources import Source
    from timbrel.conversion.speakers.diarizer import summarise
    from timbrel.speakers import find_speakers
    from util.log import silenced

    path, clips = workspace.root / job.request["arguments"]["source"], job.folder / "previews"
    turns = find_speakers(path, count=job.request["count"], clips=clips, progress=lambda share: tell(progress=share))
    with silenced():  # any warnings have been given already
        source = Source.of_file(path)
    starts = np.linspace(0, len(source.power), _COLUMNS // 2, endpoint=False).astype(int)
    levels = np.sqrt(np.maximum.reduceat(source.power, starts))
    people = [
        {"label": one.label, "share": one.share, "turns": [turn[:2] for turn in turns if turn.label == one.label]}
        for one in summarise(turns)
    ]
    tell(seconds=source.seconds, levels=(levels / levels.max()).astype(float).round(2).tolist(), people=people)


def convert(job: Job, workspace: Workspace, tell: Tell) -> None:
    from timbrel.conversion.options import ValueOptions
    from timbrel.converter import Converter
    from timbrel.evaluation.folder import as_file_name
    from timbrel.web.library import Library

    request, results, library = job.request, list[dict[str, Any]](), Library(workspace)
    converter, total = Converter(library.source(request["voice"])), len(request["uploads"])
    options = {name: value for name, value in request.items() if name in ValueOptions.model_fields and name != "format"}
    if people := request.get("people"):
        targets = [
            one["speaker"] if one["voice"] == request["voice"] else (library.source(one["voice"]), one["speaker"])
            for one in people
        ]
        options |= _cast(targets, request["arguments"], job.folder / "turns.rttm")
    for done, upload in enumerate(request["uploads"]):
        source = workspace.existing(upload, workspace.own / "uploads")
        stem, used = (
            as_file_name(source.stem) or "result",
            {Path(one.get("file", "")).stem.casefold() for one in results},
        )
        name = next(one for n in count(1) if (one := f"{stem}-{n}" if n > 1 else stem).casefold() not in used)
        try:
            output = job.folder / "results" / f"{name}{_suffix_for(source, request)}"
            converter.convert(
                source, output, progress=lambda share: tell(progress=(len(results) + share) / total), **options
            )
            write_preview(output, job.folder / "previews" / f"{done}_result.flac")
            results.append({"source": source.name, "file": output.name})
        except TimbrelError as error:
            results.append({"source": source.name, "error": workspace.describe(error.problem)})
        tell(results=results)
    if not (files := [one["file"] for one in results if "file" in one]):
        raise TimbrelError(results[0]["error"] if total == 1 else "None of the files could be converted.")
    if len(files) > 1:
        with atomic_write(job.folder / "results.zip") as file, zipfile.ZipFile(file, "w") as archive:
            for name in files:
                archive.write(job.folder / "results" / name, name)


def _cast(targets: Sequence[object], turns: Sequence[Sequence[Sequence[float]]], path: Path) -> dict[str, Any]:
    """Write each person's turns, widened as `--only` widens them, and return the options that give them targets."""
    from timbrel.conversion.speakers.diarizer import with_margins
    from timbrel.conversion.timing.segments import Segment
    from timbrel.speakers import write_rttm

    labels = [f"person_{number}" for number in range(1, len(targets) + 1)]
    segments = [Segment(start, end, label) for label, own in zip(labels, turns, strict=True) for start, end in own]
    write_rttm(path, "source", with_margins(segments), overwrite=True)
    return {"segments": path, "map": dict(zip(labels, targets, strict=True))}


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
    names = [job.request["recordings"], job.request.get("sources")]
    if voices[0].is_exported and not names[0]:
        names[0] = own = voices[0].statistics.speakers[0]
        if not workspace.place(own, workspace.recordings).is_dir():
            raise TimbrelError("A voice file does not say where its recordings are. Choose them as well.")
    data, sources = (name and str(workspace.existing(name, workspace.recordings)) for name in names)
    selection = Selection(data, sources, count=job.request["count"], is_of_target=True)
    request = Request(ReportFolder(job.folder / "report"), selection, {}, choose_device(None), 0)
    with request.folder.claimed():
        evaluate(voices, request, {})


TASKS = {task.__name__: task for task in (clone, train, demo, speakers, convert, compare)} | {"resume": train}


def _suffix_for(source: Path, request: Mapping[str, Any]) -> str:
    """Choose a result's extension. A video stays a video, in the first format that holds its streams."""
    import av

    from util.audio.decoding import open_container, picture_start
    from util.audio.reader import AudioReader
    from util.audio.remux.metadata import Keep
    from util.audio.remux.selection import select
    from util.audio.writer import OUTPUT_FORMATS
    from util.log import log

    audio, keep = f".{request['format']}", Keep(request["keep_metadata"], request["keep_tracks"])
    try:
        with open_container(source) as container:
            if picture_start(container) is None:
                return audio
    except (av.FFmpegError, ValueError):  # converting it will say what is wrong
        return audio
    with closing(AudioReader(source, request["track"])) as reader:
        for suffix in (source.suffix.lower(), ".mp4", ".mkv", ".mov", ".avi"):
            form = OUTPUT_FORMATS.get(suffix)
            if form and form.holds_video and not select(reader.track, form.container, keep).refused:
                return suffix
    log.warning(f"No format that Timbrel writes can hold the picture of {source.name}, so its result is sound alone.")
    return audio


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

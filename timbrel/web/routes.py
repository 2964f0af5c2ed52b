"""The HTTP API, /api/v1. docs/studio.md describes it."""

import errno
import re
import shutil
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, HTTPException, Request
from fastapi.responses import FileResponse, Response
from starlette.concurrency import run_in_threadpool

from dataset.recordings import DEMO_CORPUS
from model.files.tensors import SUFFIX
from model.stored import StoredModel
from timbrel.web import erasing, runs
from timbrel.web.jobs import Job
from timbrel.web.library import Library
from timbrel.web.orders import Order, recipes
from timbrel.web.recordings import describe_recordings, playable
from timbrel.web.workspace import ConflictError, NotFoundError, Workspace, checked_name, new_id
from util.audio.reader import AUDIO_SUFFIXES
from util.errors import Problem, TimbrelError
from util.files import atomic_write, clear_partial_files, remove_folder
from util.log import current_activity

MOST_UPLOAD_BYTES = 8_000_000_000
_SERVED = re.compile(r"(results|previews|report)/.+|results\.zip")
# A report holds its own scripts and styles, so that it also opens as a file.
_REPORT_POLICY = "default-src 'self' 'unsafe-inline' data: blob:; connect-src 'none'; frame-ancestors 'none'"

api = APIRouter(prefix="/api/v1")
_ordering = threading.Lock()  # so that a double click makes one run


def _workspace(request: Request) -> Workspace:
    return request.app.state.workspace


Folder = Annotated[Workspace, Depends(_workspace)]
Json = dict[str, Any]


@api.get("/voices")
def list_voices(folder: Folder, shipped: bool = False) -> list[Json]:
    return Library(folder).listing(shipped)


@api.put("/voices/{name}", status_code=201)
async def import_voice(name: str, request: Request, folder: Folder) -> Json:
    """Import the exported voice file that the body holds."""
    if not name.lower().endswith(SUFFIX):
        raise TimbrelError(f"{name} is no voice file. Those end with {SUFFIX}, and come from Timbrel's Export.")

    def check(partial: Path) -> None:
        try:
            StoredModel.of_voice_file(partial).voice()
        except TimbrelError as error:
            cause = error.problem.cause.replace(str(partial), name).replace(partial.name, name)
            raise TimbrelError(cause, error.problem.remedy, error.problem.key) from error

    await _receive(request, path := folder.place(f"voices/{checked_name(name[: -len(SUFFIX)])}{SUFFIX}"), check)
    return await run_in_threadpool(Library(folder).describe, path)


@api.patch("/voices/{voice:path}")
def rename_voice(voice: str, name: Annotated[str, Body(embed=True)], folder: Folder) -> Json:
    return Library(folder).describe(Library(folder).rename(voice, name))


@api.delete("/voices/{voice:path}")
def delete_voice(voice: str, folder: Folder) -> Json:
    return {"undo": Library(folder).discard(voice)}


@api.get("/trash")
def list_trash(folder: Folder) -> list[Json]:
    return folder.trash()


@api.delete("/trash", status_code=204)
def empty_trash(folder: Folder) -> None:
    erasing.empty_trash(folder)


@api.post("/trash/{key}")
def undo(key: str, folder: Folder) -> Json:
    return {"id": folder.restore(key)}


@api.get("/exports/{voice:path}")
def export(voice: str, folder: Folder) -> FileResponse:
    return FileResponse(Library(folder).exported(voice), filename=Path(voice).name.removesuffix(SUFFIX) + SUFFIX)


@api.get("/samples/{voice:path}")
def sample(voice: str, folder: Folder, speaker: str | None = None) -> FileResponse:
    return FileResponse(Library(folder).sample(voice, speaker), media_type="audio/wav")


@api.get("/runs/{run:path}")
def describe_run(run: str, folder: Folder) -> Json:
    """Describe a run's progress. One that waits in the queue has no folder yet."""
    place, jobs = folder.place(run), [job for job in Job.all_in(folder) if job.request.get("run") == run]
    if not runs.is_voice_run(place) and not (jobs and (jobs[-1].is_active or jobs[-1].status()["state"] != "done")):
        raise NotFoundError(f"There is no run {run}.")
    progress = runs.progress_of(place, folder)
    facts = Library(folder).describe(place) | {"kind": "run", "name": place.name}
    return {**facts, **progress, "last_job": _described(jobs[-1]) if jobs else None}


@api.get("/previews/{run:path}")
def preview(run: str, step: int, name: str, folder: Folder) -> FileResponse:
    return FileResponse(
        runs.preview(Library(folder).find(run), step, name),
        media_type="image/png" if name == "spectrograms" else "audio/wav",
    )


@api.get("/recordings")
def list_recordings(folder: Folder) -> list[str]:
    return sorted(path.name for path in folder.recordings.glob("[!.]*") if path.is_dir())


@api.get("/recordings/{name}")
def check_recordings(name: str, folder: Folder) -> Json:
    return describe_recordings(folder, folder.existing(name, folder.recordings))


@api.put("/recordings/{name}/{file:path}", status_code=201)
async def add_recording(name: str, file: str, request: Request, folder: Folder) -> Json:
    # A manifest could name files anywhere.
    if Path(file).suffix.lower() not in AUDIO_SUFFIXES:
        raise TimbrelError(f"{file} is no audio or video file, by its name.")
    await _receive(request, path := folder.place(f"{checked_name(name)}/{file}", folder.recordings))
    return {"id": folder.id_of(path)}


@api.get("/recordings/{name}/{file:path}")
def play_recording(name: str, file: str, folder: Folder) -> Response:
    return Response(playable(folder.existing(f"{name}/{file}", folder.recordings)), media_type="audio/wav")


@api.delete("/recordings/{name}/{file:path}")
def delete_recording(name: str, file: str, folder: Folder) -> Json:
    return {"undo": folder.discard(folder.existing(f"{name}/{file}", folder.recordings))}


@api.post("/uploads/{name}", status_code=201)
async def upload(name: str, request: Request, folder: Folder) -> Json:
    """Keep the recording in the body for a conversion job."""
    await _receive(request, folder.own / "uploads" / (key := f"{new_id()}/{checked_name(name)}"))
    return {"id": key}


@api.get("/jobs")
def list_jobs(folder: Folder) -> list[Json]:
    Job.sweep_uploads(folder)  # a job that was killed could not do it
    return [_described(job) for job in reversed(Job.all_in(folder))]


@api.post("/jobs", status_code=201)
def start_job(order: Order, folder: Folder) -> Json:
    with _ordering:
        return _described(Job.start(folder, order.checked(folder)))


@api.get("/jobs/{job}")
def describe_job(job: str, folder: Folder) -> Json:
    return _described(_job(job, folder))


@api.post("/jobs/{job}/stop")
def stop_job(job: str, folder: Folder) -> Json:
    (found := _job(job, folder)).stop_file.touch()
    return _described(found)


@api.delete("/jobs/{job}", status_code=204)
def delete_job(job: str, folder: Folder) -> None:
    """Delete a job and its results. A run that it has trained stays."""
    if (found := _job(job, folder)).is_active:
        raise ConflictError("Stop it first.")
    Job.sweep_uploads(folder)
    remove_folder(found.folder)


@api.get("/jobs/{job}/{file:path}")
def job_file(job: str, file: str, folder: Folder) -> FileResponse:
    if not _SERVED.fullmatch(file) or not (path := folder.existing(file, _job(job, folder).folder)).is_file():
        raise NotFoundError(f"The job has no file {file}.")
    if file.startswith("results"):
        return FileResponse(path, filename=path.name)
    return FileResponse(path, headers={"Content-Security-Policy": _REPORT_POLICY})


@api.get("/activity")
def activity(folder: Folder) -> Json:
    """Say what keeps the server itself from answering, such as the download of a model for a sample."""
    return {"activity": (doing := current_activity()) and folder.describe(Problem(doing))}


@api.get("/choices")
def choices() -> Json:
    """List the recipes that a job can train, and sentences to read aloud."""
    rows = (DEMO_CORPUS / "transcripts.tsv").read_text("utf-8").splitlines()[1:]
    return {"configs": recipes(), "sentences": [row.partition("\t")[2] for row in rows]}


def _job(key: str, folder: Workspace) -> Job:
    return Job(folder.existing(key, folder.own / "jobs"))


def _described(job: Job) -> Json:
    request = {key: value for key, value in job.request.items() if key not in ("format_version", "arguments")}
    times = {"created": int(job.folder.name[:16], 16) / 1e9, "stopping": job.stop_file.exists()}
    return {"id": job.folder.name, **request, **times, **job.status()}


async def _receive(request: Request, path: Path, check: Callable[[Path], None] = lambda partial: None) -> None:
    """Stream the body to a new file, which is whole or absent."""
    too_large = HTTPException(413, f"{path.name} is larger than the limit of 8 GB. Cut it into parts.")
    taken = ConflictError(f"There is a {path.name} already. Rename one of the two.")
    if (stated := int(request.headers.get("content-length", 0))) > MOST_UPLOAD_BYTES:
        raise too_large
    if path.exists():
        raise taken
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        clear_partial_files(path.parent)
        if stated > shutil.disk_usage(path.parent).free:
            raise OSError(errno.ENOSPC, "No space left")
        with atomic_write(path, replace=False) as file:
            async for chunk in request.stream():
                if file.tell() + len(chunk) > MOST_UPLOAD_BYTES:
                    raise too_large
                await run_in_threadpool(file.write, chunk)
            file.flush()
            await run_in_threadpool(check, Path(file.name))
    except (FileExistsError, NotADirectoryError) as error:
        raise taken from error

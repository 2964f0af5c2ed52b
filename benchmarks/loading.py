"""How soon a prepared run takes its first step, and how much of each step it then waits for data."""

from benchmarks.harness.job import Job
from benchmarks.harness.runs import training
from benchmarks.harness.table import heading, row

_WARM_UP, _STEPS = 5, 40
_TIME = "seconds_per_step/"


def run(job: Job) -> None:
    job.prepared(job.settings(job.decoders[0]))
    heading(
        "Runs of the compact configs.", "Decoder", "Seconds to the first step", "Seconds a step", "Waiting for data"
    )
    for decoder in job.decoders:
        with training(decoder, job.data, job.folder / "loading" / decoder, job.words(), _STEPS) as watched:
            reports = watched.reports[_WARM_UP:]
        total = sum(seconds for report in reports for tag, seconds in report.items() if tag.startswith(_TIME))
        waiting = sum(report[f"{_TIME}data"] for report in reports)
        row(decoder, watched.seconds_to_first_step, total / len(reports), f"{waiting / total:.1%}")

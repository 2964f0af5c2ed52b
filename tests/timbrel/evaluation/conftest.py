import os
import pickle
from types import SimpleNamespace

import pytest
from filelock import FileLock

from tests.helpers import copy_demo, python, write_lines

# Legal in a file's name on every system, and dangerous in a page, a link or a spreadsheet.
SPEAKER, RUN = "=1+1 &amp; 'ü' #%41", "@$x^$ &lt; #1"
MARKUP = '=cmd</script><img src=x onerror="document.title=1"> {{ 7 * 7 }}'


@pytest.fixture(scope="session")
def report(train_into, tmp_path_factory):
    """One real evaluation. A model that this machine lacks is missing from it, as it would be for a user."""
    shared = tmp_path_factory.getbasetemp()
    root = (shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared) / "report"  # one for all workers
    with FileLock(root.with_suffix(".lock")):
        if not (kept := root / "report.pickle").is_file():
            kept.write_bytes(pickle.dumps(evaluated(root, train_into)))
    return pickle.loads(kept.read_bytes())


def evaluated(root, train_into):
    data = copy_demo(root / "data", ["cori", "john", "ljspeech"], range(1, 7))
    (data / "ljspeech").rename(data / SPEAKER)
    table = data / "transcripts.tsv"
    write_lines(table, table.read_text(encoding="utf-8"), f"cori/demo_006\t{MARKUP}")
    split = [f"split.test_list={write_lines(root / 'test', 'demo_005', 'demo_006')}", "split.held_out_speakers=[cori]"]
    run = train_into(root, "fastspeech2", *split, data=data, model_name=RUN, exp_name="x")
    pairs = [f"john/demo_005\t{SPEAKER}", f"{SPEAKER}/demo_006\tjohn", "cori/demo_006\tjohn"]
    words = ["--pairs", write_lines(root / "pairs", *pairs), "--asr", "openai/whisper-tiny"]
    done = python("-m", "timbrel", "evaluate", run, "-o", "made", *words, cwd=root)
    assert (done.returncode, done.stderr) == (0, "")
    # Moved, since the folder must need nothing outside it.
    folder = (root / "made").rename(root / "a report")
    return SimpleNamespace(folder=folder, run=run, data=data, name=f"{RUN}-x", words=words, output=done.stdout)

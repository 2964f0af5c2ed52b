import json
import shutil
from collections import Counter

import numpy as np
import pytest

from tests.helpers import metrics_in
from timbrel.cli import main
from timbrel.evaluation.folder import ReportFolder
from timbrel.evaluation.listening.clips import Clip, clips_of
from timbrel.evaluation.listening.votes import Listener, results_of

# The page still waits for the real end of the real audio.
HURRY = "Object.assign(document.getElementById('audio'), {defaultPlaybackRate: 16, muted: true})"


def listener(number, *votes):
    votes = [dict(zip(("question", "clips", "answer"), vote, strict=True)) for vote in votes]
    return Listener(format="timbrel-votes", format_version=1, study="a", listener=f"{number:x}", votes=votes)


CLIPS = {f"{name}{pair}": Clip(name, pair, pair, None, "") for name in "xy" for pair in range(20)}


def test_a_preference_is_the_same_from_either_side_and_a_tie_is_half():
    votes = [
        (("x1", "y1"), "a"),
        (("y2", "x2"), "b"),
        (("y3", "x3"), "tie"),
        (("x4", "y4"), "b"),
        (("x5", "gone"), "a"),
    ]
    results = results_of([listener(1, *(("preference", *vote) for vote in votes))], CLIPS)
    assert (results["listeners"], results["votes"]) == (1, 4)
    estimate = {"mean": 2.5 / 4, "low": None, "high": None, "count": 4}  # one listener gives no interval
    assert results["preferences"] == [{"first": "x", "second": "y", "better": "too few", "estimate": estimate}]


def test_intervals_cover_the_true_mean_although_listeners_and_sentences_differ():
    random, covered = np.random.default_rng(0), []
    for _ in range(60):
        strictness, difficulty = random.normal(0, 0.6, 15), random.normal(0, 0.4, 20)
        listeners = [
            listener(
                number,
                *(
                    (
                        "naturalness",
                        [f"x{pair}"],
                        int(np.clip(round(3 + own + difficulty[pair] + random.normal(0, 0.4)), 1, 5)),
                    )
                    for pair in random.permutation(20)[:8]
                ),
            )
            for number, own in enumerate(strictness)
        ]
        estimate = results_of(listeners, CLIPS)["naturalness"]["x"]
        covered.append(estimate["low"] < 3 < estimate["high"] < estimate["low"] + 1.3)
    assert np.mean(covered) >= 0.9


@pytest.fixture
def folder(report, tmp_path):
    folder = shutil.copytree(report.folder, tmp_path / "report")
    assert main(["study", str(folder), "-o", str(tmp_path / "study"), "--rounds", "2"]) == 0
    return folder


@pytest.fixture
def page(browser, folder):
    context = browser.new_context(offline=True)
    page, problems = context.new_page(), []
    page.on("pageerror", lambda one: problems.append(one))
    page.goto((folder.parent / "study" / "index.html").as_uri())
    yield page
    context.close()
    assert problems == []


def systems_by_id(folder):
    return {clip.id: clip.system for clip in clips_of(ReportFolder(folder), metrics_in(folder))}


@pytest.mark.slow
def test_a_listener_gets_no_name_and_every_system_equally_often_in_an_order_of_their_own(page, folder, report):
    study = folder.parent / "study"
    text = (study / "index.html").read_text(encoding="utf-8") + " ".join(path.name for path in study.rglob("*"))
    assert not any(name in text for name in ("knn", "vocoder", "john", "demo_", report.name[:4]))
    system = systems_by_id(folder)
    plans = [page.evaluate("drawTrials(JSON.parse(document.getElementById('study').textContent))") for _ in range(30)]
    for trials in plans:
        rated = [one["clips"][0] for one in trials if one["question"] == "naturalness"]
        assert Counter(map(system.get, rated)) == dict.fromkeys(system.values(), 2) and len(set(rated)) == 10
        compared = [one["clips"] for one in trials if one["question"] == "preference"]
        assert abs(sum(1 if system[a] == "knn" else -1 for a, _ in compared)) <= 1 and len(compared) == 3
        references = [one["reference"] for one in trials if one["question"] == "similarity"]
        assert set(map(system.get, references)) == {"target"}
    assert len({system[trials[0]["clips"][0]] for trials in plans}) > 2


@pytest.mark.slow
def test_votes_wait_for_the_audio_outlast_a_reload_and_reach_the_report(page, folder, report, tmp_path, capsys):
    system, heard = systems_by_id(folder), []
    assert "listening" not in metrics_in(folder) and "Listening study" not in (folder / "report.html").read_text(
        "utf-8"
    )
    page.click("#start")
    while page.is_visible("#trial"):
        if len(heard) in (3, 4):  # either store alone keeps the answers
            page.evaluate("history.replaceState(null, '')" if len(heard) == 4 else "localStorage.clear()")
            page.reload()
            page.locator("#place", has_text=f"Question {len(heard) + 1} ").wait_for()
        page.evaluate(HURRY)
        for player in page.locator("#players button").all():
            assert page.locator("#answers button:enabled").count() == 0
            player.click()
            player.filter(has_text="again").wait_for()
        heard.append(system[page.get_attribute("#audio", "src")[len("audio/") : -len(".wav")]])
        page.locator("#answers button").nth(0 if heard[-1] == "target" else -1).click()  # B is heard last
    with page.expect_download() as download:
        page.click("#done [data-save]")
    (tmp_path / "mail").mkdir()
    download.value.save_as(whole := tmp_path / "mail" / "votes.json")
    saved = json.loads(whole.read_bytes())
    (tmp_path / "mail" / "votes (early).json").write_text(json.dumps({**saved, "votes": saved["votes"][:2]}))

    shutil.copytree(tmp_path / "mail", folder / "listeners")
    assert main(["study", str(folder), "--merge", str(whole), str(tmp_path / "mail")]) == 0
    results = metrics_in(folder)["listening"]
    assert (results["listeners"], results["votes"]) == (1, len(heard))
    means = {name: estimate["mean"] for name, estimate in results["naturalness"].items()}
    assert means == {**dict.fromkeys(system.values(), 1), "target": 5} and results["similarity"]["knn"]["mean"] == 1
    assert results["preferences"][0]["estimate"]["mean"] == pytest.approx(heard[-3:].count(report.name) / 3)
    assert "too narrow to trust" in capsys.readouterr().out and "5.00" in (folder / "listening.tex").read_text("utf-8")

    assert main(["evaluate", str(report.run), "-o", str(folder), "--overwrite", *map(str, report.words)]) == 0
    assert metrics_in(folder)["listening"] == results
    page.goto((folder / "report.html").as_uri())
    assert page.locator("#listeners").count() == 1 and report.name in page.inner_text("#listeners")


@pytest.mark.slow
def test_a_wrong_file_changes_nothing(folder, tmp_path, capsys):
    clip, before = next(iter(systems_by_id(folder))), (folder / "metrics.json").read_bytes()
    good = listener(1, ("naturalness", [clip], 4)).model_dump_json()
    (tmp_path / "good.json").write_text(good)
    for text, message in [
        (good.replace('"answer":4', '"answer":9'), "votes.0.naturalness.answer"),
        (good.replace(clip, "0" * 16), "other audio"),
        (good.replace('"listener":"1"', '"listener":"../x"'), "listener"),
        ("time,question", "not a listener's file"),
    ]:
        (tmp_path / "bad.json").write_text(text)
        assert main(["study", str(folder), "--merge", str(tmp_path / "good.json"), str(tmp_path / "bad.json")]) == 2
        assert message in capsys.readouterr().err
    assert (folder / "metrics.json").read_bytes() == before and not (folder / "listeners").exists()
    assert main(["study", str(folder), "-o", str(tmp_path)]) == 2 and "exists" in capsys.readouterr().err
    assert main(["study", str(tmp_path), "-o", "x"]) == 2 and "no finished report" in capsys.readouterr().err

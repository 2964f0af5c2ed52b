import json
import shutil
from collections import Counter
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import copy_demo, demo_audio, demo_path, write_lines
from tests.model.tiny_models import save_tiny_speaker_model
from timbrel.evaluation.candidate import Candidate, Changes, curves_of
from timbrel.evaluation.models import EvaluationModels
from timbrel.evaluation.report.caveats import caveats
from timbrel.evaluation.settings import EvaluationModelSettings
from timbrel.evaluation.testset.clips import read_clip
from timbrel.evaluation.testset.protocol import Selection, build_protocol, spread_evenly
from util.audio.core import Audio
from util.audio.reader import read_audio
from util.audio.writer import write_audio
from util.errors import TimbrelError
from util.metrics_log import read_validations


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    valid, test = write_lines(folder / "valid", "demo_004"), write_lines(folder / "test", "demo_005", "demo_006")
    return [f"split.valid_list={valid}", f"split.test_list={test}", "max_steps=1"]


@pytest.fixture(scope="module")
def trained(train_into, lists, tmp_path_factory):
    """On sentences 1 to 3 of john and ljspeech. 4 validates, 5 and 6 test, and cori is held out."""
    data = copy_demo(tmp_path_factory.mktemp("data"), ["cori", "john", "ljspeech"], range(1, 7))
    run = train_into(tmp_path_factory.mktemp("runs"), "flow", *lists, "split.held_out_speakers=[cori]", data=data)
    return SimpleNamespace(data=data, run=run, voice=Candidate.load("voice", run, Changes()))


def protocol_of(voice, count=60, **paths):
    given = {key: str(paths[key]) if key in paths else None for key in ("data", "sources", "test_list", "pairs")}
    return build_protocol(voice, Selection(**given, count=count))


def listed(protocol):
    return {(pair.source.speaker, int(pair.source.path.stem[-3:]), pair.target, pair.group) for pair in protocol.pairs}


def warnings_of(voice, protocol, models=None):
    return "\n".join(caveats([voice], protocol, models or EvaluationModels()))


EXPECTED = {
    (source, number, target, "unseen" if source == "cori" else "seen")
    for source, target in [("john", "ljspeech"), ("ljspeech", "john"), ("cori", "john"), ("cori", "ljspeech")]
    for number in (5, 6)
}


def test_the_test_split_is_scored_with_unseen_speakers_apart_and_training_speech_as_reference(trained):
    protocol = protocol_of(trained.voice)
    assert trained.voice.statistics.speakers == ("john", "ljspeech") and listed(protocol) == EXPECTED
    for pair in protocol.pairs:
        assert pair.is_parallel and pair.real.name == f"{pair.target}/{pair.source.path.name}"
    assert {one.path.stem for one in protocol.references["john"]} == {"demo_001", "demo_002", "demo_003"}
    assert not {pair.source for pair in protocol.pairs} & set(protocol.references["cori"])
    assert " was " not in warnings_of(trained.voice, protocol)


def test_the_split_survives_moving_and_re_encoding_the_data(trained, tmp_path):
    shutil.copy(trained.data / "transcripts.tsv", tmp_path)
    for path in trained.data.glob("*/*.opus"):
        write_audio(tmp_path / path.parent.name / f"{path.stem}.flac", read_audio(path))
    gone = replace(trained.voice, config={**trained.voice.config, "data": str(tmp_path / "gone")})
    assert listed(protocol_of(gone, data=tmp_path)) == EXPECTED
    with pytest.raises(TimbrelError, match="Give it with --data"):
        protocol_of(gone)


def test_the_voices_speakers_settle_a_doubtful_column_of_its_own_datas_table(trained, tmp_path):
    names, rows = {"john": "Xu Li", "ljspeech": "Bo Ma"}, []
    for speaker, name in names.items():
        for number in (1, 5):
            shutil.copy(demo_path(speaker, number), tmp_path / f"{speaker}{number}.opus")
            rows.append(f"{speaker}{number}|{name}|Sentence number {number}.")
    write_lines(tmp_path / "metadata.csv", *rows)
    statistics = trained.voice.statistics.model_copy(update={"speakers": tuple(names.values())})
    voice = replace(trained.voice, statistics=statistics, config={**trained.voice.config, "data": str(tmp_path)})
    assert {pair.source.speaker for pair in protocol_of(voice).pairs} == {"Xu Li", "Bo Ma"}


def test_data_that_is_all_new_is_all_test_and_the_targets_come_from_the_runs_own(trained, tmp_path):
    protocol = protocol_of(trained.voice, data=copy_demo(tmp_path, ["john"], [20, 21], transcripts=False))
    assert listed(protocol) == {("john", 20, "ljspeech", "seen"), ("john", 21, "ljspeech", "seen")}
    assert {pair.real.name for pair in protocol.pairs} == {"ljspeech/demo_005.opus", "ljspeech/demo_006.opus"}
    assert len(protocol.references["ljspeech"]) == 3 and not any(pair.is_parallel for pair in protocol.pairs)


def test_a_list_that_names_training_or_validation_audio_is_obeyed_with_a_warning(trained, tmp_path):
    protocol = protocol_of(trained.voice, test_list=write_lines(tmp_path / "list", "john/demo_001", "john/demo_004"))
    assert listed(protocol) == {("john", 1, "ljspeech", "seen"), ("john", 4, "ljspeech", "seen")}
    assert "john/demo_001.opus" not in [one.name for one in protocol.references["john"]]
    warnings = warnings_of(trained.voice, protocol)
    assert "trained on 1 of the 2 test recordings, such as john/demo_001" in warnings and "validated on 1" in warnings


def test_fine_tuning_does_not_forget_what_was_trained_on(trained, train, tmp_path):
    split = f"split.test_list={write_lines(tmp_path / 'list', 'demo_001')}"
    run = train("flow", split, "max_steps=1", "load_only_params=true", pretrained_model=trained.run / "ckpt/best.pth")
    voice = Candidate.load("tuned", run, Changes())
    assert "tuned was trained on 2 of the 2" in warnings_of(voice, protocol_of(voice))


@pytest.mark.slow
def test_an_evaluation_model_that_is_also_the_encoder_is_named(train, tmp_path):
    save_tiny_speaker_model(tmp_path / "model")
    shutil.copytree(tmp_path / "model", tmp_path / "copy")
    run = train("flow", f"content={{type: huggingface, name: {tmp_path / 'model'}, layer: 1}}", "max_steps=1")
    voice = Candidate.load("voice", run, Changes())
    models = EvaluationModels.load(
        EvaluationModelSettings(speaker=str(tmp_path / "copy")), torch.device("cpu"), only=["speaker"]
    )
    assert "also conditions voice" in warnings_of(voice, protocol_of(voice, count=1), models)


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("column_order", [1, -1])
@pytest.mark.slow
def test_a_pair_list_is_followed(trained, tmp_path, separator, column_order):
    rows = [("Source", "Target"), ("cori/demo_006.opus", "john"), ("demo_005", " ljspeech")]
    lines = [separator.join(row[::column_order]) for row in rows]
    protocol = protocol_of(trained.voice, pairs=write_lines(tmp_path / "pairs", *lines))
    assert (protocol.pairs[0].source.name, protocol.pairs[0].target) == ("cori/demo_006.opus", "john")
    assert {pair.source.name[:-5] for pair in protocol.pairs[1:]} == {"cori/demo_005", "john/demo_005"}


@pytest.mark.parametrize(
    ("line", "message"),
    [("john/demo_005", "line 1 names no target"), ("john/demo_005,cori", "no speaker 'cori'"), ("x,john", "'x'")],
)
def test_a_wrong_pair_is_refused_with_its_line(trained, tmp_path, line, message):
    with pytest.raises(TimbrelError, match=message):
        protocol_of(trained.voice, pairs=write_lines(tmp_path / "pairs", line))


@pytest.mark.slow
def test_a_single_speaker_gets_the_demos_other_voices_but_not_what_validation_converted(train, tmp_path):
    data = copy_demo(tmp_path, ["john"], range(1, 5), transcripts=False) / "john"
    voice = Candidate.load("voice", train("flow", "max_steps=1", "valid_previews=2", data=data), Changes())
    protocol = protocol_of(voice, count=1000)
    assert Counter(pair.source.speaker for pair in protocol.pairs) == {"cori": 95, "ljspeech": 95}
    assert " was " not in warnings_of(voice, protocol)
    assert not {pair.real for pair in protocol.pairs} & set(protocol.references["john"])

    renamed = protocol_of(voice, data=data.rename(tmp_path / "renamed"), sources=demo_path("cori", 9))
    assert listed(renamed) == {("demo_009", 9, "john", "unseen")} and len(renamed.references["john"]) == 3


@pytest.mark.slow
def test_names_that_mislead_are_noticed(trained, tmp_path):
    data = shutil.copytree(trained.data, tmp_path / "data")
    (data / "john").rename(data / "johnny")
    assert "recordings of johnny, under another name" in warnings_of(
        trained.voice, protocol_of(trained.voice, data=data)
    )
    namesake = (data / "cori").rename(tmp_path / "john")
    assert ("john (source)", 5, "john", "unseen") in listed(protocol_of(trained.voice, sources=namesake))


def test_a_bad_source_is_skipped_and_a_long_one_loses_its_end_and_its_transcript(trained, tmp_path):
    speech = demo_audio("cori", 1)
    write_audio(tmp_path / "long.wav", Audio(np.resize(speech.samples, 31 * speech.rate), speech.rate))
    write_lines(tmp_path / "long.txt", "all of its words")
    write_lines(tmp_path / "broken.wav", "not audio")
    protocol = protocol_of(trained.voice, data=tmp_path)
    (source,) = {pair.source for pair in protocol.pairs}
    assert "first 30 seconds of long.wav" in warnings_of(trained.voice, protocol)
    assert "centroids come from the same" in warnings_of(trained.voice, protocol)
    audio, text = read_clip(source)
    assert (source.name, audio.seconds, text) == ("long.wav", 30, None)


@given(st.integers(2, 5), st.integers(1, 4), st.integers(1, 40))
def test_conversions_are_spread_evenly_however_many_are_taken(speakers, sentences, count):
    names = [f"s{number}" for number in range(speakers)]
    sources = {name: [(name, sentence) for sentence in range(sentences)] for name in names}
    chosen = list(islice(spread_evenly(sources, names, lambda one: str(one[1]), lambda one: True), count))
    assert len(set(chosen)) == min(count, speakers * (speakers - 1) * sentences)
    times = Counter((source[0], target) for source, target in chosen)
    counts = [times[source, target] for source in names for target in names if source != target]
    assert sum(counts) == len(chosen) and max(counts) - min(counts) <= 1


def test_curves_leave_out_what_the_run_went_back_on(tmp_path):
    records = [(2, 0.9), (4, 0.8), (6, 0.7), (4, 0.5), (5, None)]
    lines = [json.dumps({"step": step, "seconds": 60 * step, "valid/loss": loss}) for step, loss in records]
    validations = read_validations(write_lines(tmp_path / "log", *lines, '{"step": 7, "sec'))
    assert curves_of(validations) == {"loss": [(2, 0.9, 2), (4, 0.5, 4)]}

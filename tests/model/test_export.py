import json
import shutil

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from model.stored import open_voice
from tests.helpers import ROOT, demo_path, made_up_batch
from tests.model.vocoder.published import summary
from timbrel import Converter, TimbrelError
from timbrel.cli import main

SOURCE = demo_path("cori", 1)


def export(voice, path, *flags):
    assert main(["export", str(voice), "-o", str(path), *map(str, flags)]) == 0
    return path


def spoken(voice, **options):
    return Converter(voice, device="cpu", **options).convert(SOURCE, speaker="ljspeech", retrieval=0.5)[0]


def record_of(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["timbrel"])


@pytest.mark.parametrize("model", ["fastspeech2", "vits"])
@pytest.mark.slow
def test_the_file_alone_converts_as_the_run_did_and_names_no_path(finished_runs, vocoder_run, tmp_path, model):
    run = shutil.copytree(finished_runs[model], tmp_path / "gone" / "run")
    vocoder = shutil.copytree(vocoder_run, tmp_path / "gone" / "vocoder") if model != "vits" else None
    expected = spoken(run, vocoder=vocoder)
    file = export(run, tmp_path / "voice.safetensors", *(["--vocoder", vocoder] if vocoder else []))
    shutil.rmtree(tmp_path / "gone")
    np.testing.assert_array_equal(spoken(file), expected)
    np.testing.assert_array_equal(spoken(export(file, tmp_path / "again.safetensors").rename(tmp_path / "a")), expected)
    assert tmp_path.parent.name not in str(record_of(file))
    assert not [name for name in load_file(file) if "discriminator" in name]


def test_options_are_kept_and_nothing_is_overwritten_unasked(finished_runs, tmp_path, capsys):
    run, file = finished_runs["vits"], tmp_path / "voice.safetensors"
    export(run, file, "--sampling", "temperature=0.1", "--no-retrieval")
    assert record_of(file)["settings"]["decoder_params"]["sampling"]["temperature"] == 0.1
    with pytest.raises(TimbrelError, match="Retrieval needs frames"):
        spoken(file)
    for output, message in (file, "--overwrite"), (tmp_path / "voice.pth", "End the name"):
        assert main(["export", str(run), "-o", str(output)]) == 2 and message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(format_version=3), "Upgrade Timbrel"),
        (lambda record: record.pop("format"), "no timbrel-voice file"),
        (lambda record: record["settings"].update(trainer="os.system"), "no trainer named"),
        (lambda record: record["settings"].update(vocoder="someone/vocoder"), "names a vocoder elsewhere"),
        (lambda record: record["settings"]["decoder_params"].update(width=32), "do not fit"),
        (lambda record: record["settings"]["decoder_params"].update(width=2**20), "far too large"),
        (lambda record: record["settings"]["decoder_params"]["decoder"].update(layers=10**7), "far too large"),
        (lambda record: record["settings"].update(speaker={"type": "ge2e"}), "lack their embeddings"),
        (lambda record: record["statistics"].update(speakers=["john"]), "damaged"),
    ],
)
@pytest.mark.slow
def test_an_altered_file_is_refused(finished_runs, tmp_path, change, message):
    file = export(finished_runs["fastspeech2"], tmp_path / "voice.safetensors")
    change(record := record_of(file))
    save_file(load_file(file), tmp_path / "other.safetensors", {"timbrel": json.dumps(record)})
    with pytest.raises(TimbrelError, match=message):
        Converter(tmp_path / "other.safetensors")


def test_a_cut_file_and_a_pickle_under_that_name_are_refused(finished_runs, tmp_path):
    file = export(finished_runs["fastspeech2"], tmp_path / "voice.safetensors")
    for contents in file.read_bytes()[:-9], b"", (finished_runs["vits"] / "ckpt" / "best.pth").read_bytes():
        file.write_bytes(contents)
        with pytest.raises(TimbrelError, match="cut short or damaged"):
            Converter(file)


def test_a_flipped_bit_in_the_tensors_is_noticed(finished_runs, tmp_path):
    contents = bytearray((file := export(finished_runs["fastspeech2"], tmp_path / "voice.safetensors")).read_bytes())
    contents[-1000] ^= 1
    file.write_bytes(contents)
    with pytest.raises(TimbrelError, match="damaged"):
        Converter(file)


def test_a_speaker_answers_to_either_unicode_form(finished_runs, tmp_path):
    file = export(finished_runs["fastspeech2"], tmp_path / "voice.safetensors")
    (record := record_of(file))["statistics"]["speakers"][1] = "Jose\N{COMBINING ACUTE ACCENT}"
    save_file(load_file(file), tmp_path / "mac.safetensors", {"timbrel": json.dumps(record | {"format_version": 1})})
    voice = open_voice(tmp_path / "mac.safetensors").voice()
    assert voice.speaker_index("Jos\xe9") == voice.speaker_index("Jose\N{COMBINING ACUTE ACCENT}") == 1


def test_a_file_of_format_1_synthesises_as_it_did():
    path = ROOT / "tests" / "fixtures" / "voice_v1.safetensors"
    voice = open_voice(path).voice()
    wave = voice.speak(made_up_batch(voice.settings, [9], content_dim=voice.statistics.content_dim))
    np.testing.assert_allclose(summary(wave), [-1.228, 1.382, -0.149, -1.135, -1.908, 0.005], atol=0.01)
    assert Converter(path, device="cpu").convert(SOURCE, retrieval=0.5)[0].any()

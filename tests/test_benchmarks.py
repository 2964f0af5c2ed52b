from tests.helpers import ROOT, python


def test_the_benchmarks_print_a_table_for_each_stage(small_corpus):
    """Of stages that need no download. Their timings are for people to read."""
    small = ["content.type=cepstral", "decoder_params.width=16", "num_workers=0", "--decoders", "fastspeech2"]
    stages = ["--stages", "loading", "large_corpus", "--items", "2000", "--device", "cpu"]
    result = python("-m", "benchmarks", *small, "--data", small_corpus, *stages, cwd=ROOT)
    assert result.returncode == 0, result.stderr
    rows = [line.split(" | ")[0] for line in result.stdout.splitlines() if line.startswith("| ")]
    assert rows == ["| Decoder", "| fastspeech2", "| Items", "| 20", "| 2000"]

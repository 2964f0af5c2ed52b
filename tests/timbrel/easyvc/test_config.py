import pytest
import yaml

from tests.timbrel.easyvc.workspace import DECODERS, write_config
from timbrel.training.config.loading import load_config
from util.errors import TimbrelError


@pytest.fixture
def load(tmp_path):
    return lambda decoder, *overrides, **changes: load_config(write_config(tmp_path, decoder, **changes), overrides)


@pytest.mark.parametrize(
    ("decoder", "expected"),
    [
        ("FastSpeech2", {"width": 16, "content_kernel": 5, "encoder.layers": 1, "decoder.layers": 2}),
        ("FastSpeech2", {"decoder.filter_channels": 24, "postnet.channels": 12, "postnet.kernel": 3}),
        ("TacoAR", {"width": 16, "prenet.channels": [8, 8, 8], "lstm.projection": 12, "encoder.recurrent": False}),
        ("TacoMOL", {"frames_per_step": 8, "decoder_channels": 512}),
        ("VITS", {"width": 8, "latent_channels": 6, "segment_frames": 6, "posterior.channels": 8, "flow.channels": 8}),
        ("VITS", {"generator.resblock_dilations": [1, 2], "generator.channels": 16, "posterior.layers": 16}),
        ("GradTTS", {"width": 8, "unet.channels": [8, 16, 32], "segment_frames": 16, "prior.filter_channels": 12}),
        (
            "DiffWave",
            {"denoiser.layers": 2, "segment_frames": 5, "sampling.fast_betas": [0.001, 0.5], "noise.steps": 100},
        ),
    ],
)
def test_the_stated_sizes_are_kept(load, decoder, expected):
    params = load(decoder).settings.decoder_params
    for path, value in expected.items():
        section, _, key = path.rpartition(".")
        assert (params[section] if section else params)[key] == value, path


def test_the_rates_follow_easyvcs_formulas(load):
    settings = load("FastSpeech2").settings
    for step in (1, 10, 25, 39, 50, 100):
        expected = 1e-2 * min(step**-0.5, step * 25**-1.5) * 0.3 ** ((step > 40) + (step > 60))
        found = settings.optimizer_of("generator").lr * settings.schedule_of("generator").factor(step, 0)
        assert found == pytest.approx(expected)
    assert load("TacoAR").settings.schedule_of("generator").factor(46, 0) == 0.5
    vits = load("VITS").settings
    assert vits.optimizer_of("discriminator").lr == 3e-4 and vits.schedule_of("discriminator").factor(9, 2) == 0.8**2
    assert (vits.losses["mel"], vits.losses["kl"], vits.crop_frames) == (40, 2, 20)


def test_easyvcs_meanings_hold_for_its_files_alone(load):
    assert load("GradTTS").settings.load_only_params and not load_config("grad_tts").settings.load_only_params
    assert not load("GradTTS", load_only_params=False).settings.load_only_params
    assert [load("GradTTS", ngpu=count).settings.ngpu for count in (1, 2)] == [1, "auto"]


def test_dead_keys_share_one_notice_and_the_vocoder_has_another(load):
    dead, vocoder = load("FastSpeech2", spec_max_len=9).notices
    for key in ("drop_last", "losses.alpha", "decoder_params.max_len", "postnet.idim", "spec_max_len"):
        assert key in dead
    assert "max_seq_len" not in dead and "vctk_hifigan" in vocoder and "Griffin-Lim" in vocoder
    assert len(load("VITS").notices) == 1 and not load_config("vits").notices


def test_an_old_file_runs_and_is_told_what_was_assumed(load):
    old = {"pros_enc": "f0", "loss": {"alpha": 1.0}, "decoder_params": {"prosodic_rep_type": "none"}}
    config = load("TacoMOL", without=["mel_type"], **old)
    assert config.settings.prosody_inputs == () and config.settings.spectrum.convention == "ppgvc_mel"
    assert "mel_type=" in config.notices[0] and "pros_enc=ppgvc_f0" in config.notices[1]


def test_overrides_may_use_either_toolkits_keys(load):
    words = ["decoder_params.transformer.encoder_layer=3", "decoder_params.decoder.window=9", "optimizer.lr=0.5"]
    settings = load("FastSpeech2", *words, "max_steps=7", "content.type=cepstral", "vocoder.iterations=2").settings
    assert (settings.decoder_params["encoder"]["layers"], settings.decoder_params["decoder"]["window"]) == (3, 9)
    assert (settings.optimizer["lr"], settings.max_steps, settings.vocoder.iterations) == (0.5, 7, 2)
    assert settings.content.type == "cepstral"


@pytest.mark.parametrize("decoder", DECODERS)
def test_the_resolved_settings_are_a_config_of_timbrels_own(load, tmp_path, decoder):
    settings = load(decoder).settings
    (tmp_path / "resolved.yaml").write_text(yaml.safe_dump(settings.model_dump(mode="json")))
    assert load_config(tmp_path / "resolved.yaml").settings == settings


@pytest.mark.parametrize(
    ("decoder", "override", "message"),
    [
        ("VITS", "decoder=Vits2", "Did you mean 'VITS'"),
        ("VITS", "trainer=__import__('os').getcwd()", "Set it to VITSTrainer"),
        ("VITS", "mel_type=norm_mel", "Set it to vits_spec"),
        ("VITS", "sampling_rate=16000", "need sampling_rate 24000"),
        ("VITS", "spectrum.convention=ppgvc_mel", "Choose from: timbrel, vits_spec"),
        ("VITS", "decoder_params.upsample_rates=[8, 6, 2, 2]", "multiply to 192"),
        ("VITS", "decoder_params.resblock_dilation_sizes=[[1], [2]]", "rows equal"),
        ("VITS", "decoder_params.spec_channels=80", "Set spec_channels to 513"),
        ("VITS", "decoder_params.n_layer=2", "decoder_params.n_layer: unknown key. Did you mean 'n_layers'"),
        ("VITS", "decoder_params=3", "decoder_params: this is a section"),
        ("VITS", "batchsize=3", "Did you mean 'batch_size'"),
        ("VITS", "ling_ecn=3", "Did you mean 'ling_enc'"),
        ("DiffWave", "decoder_params.segment_size=1000", "multiple of 240"),
        ("GradTTS", "mel_type=vits_spec", "Set it to ppgvc_mel"),
        ("GradTTS", "mel_type=norm_bigvgan_mel", "80 wide, but norm_bigvgan_mel has 100"),
        ("GradTTS", "pros_enc=f0", "Set it to ppgvc_f0"),
        ("TacoAR", "ling_enc=vqwav2vec", "width of 256, but vqwav2vec is 512"),
        ("TacoAR", "spk_enc=utt_dvec", "width of 192, but utt_dvec is 256"),
        ("FastSpeech2", "decoder_params.transformer.decoder_hidden=32", "decoder_hidden equal"),
        ("FastSpeech2", "scheduler.warm_up_step=0", "scheduler.warm_up_step: .*greater than 0"),
    ],
)
def test_a_config_that_cannot_work_gets_the_reason_and_the_fix(load, decoder, override, message):
    with pytest.raises(TimbrelError, match=message):
        load(decoder, override)


def test_a_preprocess_config_is_told_apart(tmp_path):
    (tmp_path / "features.yaml").write_text("hop_size: 240\nnum_mels: 80\n")
    with pytest.raises(TimbrelError, match="Give the training config"):
        load_config(tmp_path / "features.yaml")

"""EasyVC's `decoder_params` for each of its six decoders, and Timbrel's of the same size."""

from typing import ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from timbrel.easyvc.spectra import HOP, SAMPLE_RATE
from util.config.settings import Fraction, Settings, Sizes
from util.config.tree import Tree


class Params(Settings):
    """A key that a file lacks has the value that EasyVC's other files give it."""

    trainer: ClassVar[str]
    unused: ClassVar[tuple[str, ...]]  # dead in EasyVC, or about a part that Timbrel builds differently

    def translated(self) -> Tree:
        """A part of a Timbrel config."""
        raise NotImplementedError

    def widths(self) -> tuple[int | None, int | None, int | None]:
        """As stated: of the content, the speaker embedding and the output's mel."""
        raise NotImplementedError


class _Prenet(Settings):
    input_dim: PositiveInt | None = None
    conv_kernel_size: PositiveInt = 3


class _Transformer(Settings):
    encoder_layer: PositiveInt = 4
    encoder_head: PositiveInt = 2
    encoder_hidden: PositiveInt = 256
    encoder_dropout: Fraction = 0.1
    decoder_layer: PositiveInt = 4
    decoder_head: PositiveInt = 2
    decoder_hidden: PositiveInt = 256
    decoder_dropout: Fraction = 0.1
    conv_filter_size: PositiveInt = 1024
    conv_kernel_size: tuple[PositiveInt, PositiveInt] = (3, 1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.encoder_hidden != self.decoder_hidden:
            raise ValueError("the encoder feeds the decoder directly. Make encoder_hidden and decoder_hidden equal.")
        return self

    def stack(self, layers: int, heads: int, dropout: float) -> Tree:
        filters = {"filter_channels": self.conv_filter_size, "kernels": self.conv_kernel_size}
        return {"layers": layers, "heads": heads, "dropout": dropout, **filters}


class _Postnet(Settings):
    n_layers: NonNegativeInt = 5
    n_filts: PositiveInt = 5
    n_chans: PositiveInt = 256
    dropout_rate: Fraction = 0.5


class FastSpeech2(Params):
    trainer = "FS2Trainer"
    unused = ("input_dim", "use_text_encoder", "max_len", "prenet.dropout", "postnet.idim", "postnet.odim")

    out_dim: PositiveInt | None = None
    spk_emb_dim: PositiveInt | None = None
    max_seq_len: PositiveInt = 1000
    prenet: _Prenet = _Prenet()
    transformer: _Transformer = _Transformer()
    postnet: _Postnet = _Postnet()

    def widths(self) -> tuple[int | None, int | None, int | None]:
        return self.prenet.input_dim, self.spk_emb_dim, self.out_dim

    def translated(self) -> Tree:
        both, postnet = self.transformer, self.postnet
        params = {
            "width": both.encoder_hidden,
            "content_kernel": self.prenet.conv_kernel_size,
            "encoder": both.stack(both.encoder_layer, both.encoder_head, both.encoder_dropout),
            "decoder": both.stack(both.decoder_layer, both.decoder_head, both.decoder_dropout),
            "postnet": {
                "layers": postnet.n_layers,
                "channels": postnet.n_chans,
                "kernel": postnet.n_filts,
                "dropout": postnet.dropout_rate,
            },
        }
        return {"decoder_params": params, "crop_frames": self.max_seq_len}


class TacoAR(Params):
    trainer = "TacoARTrainer"
    unused = ("resample_ratio",)

    input_dim: PositiveInt | None = None
    output_dim: PositiveInt | None = None
    spk_emb_dim: PositiveInt | None = None
    spk_emb_integration_type: Literal["concat", "add"] = "concat"
    encoder_type: Literal["taco2", "ffn"] = "taco2"
    ar: bool = True
    hidden_dim: PositiveInt = 1024
    prenet_layers: PositiveInt = Field(default=2, le=100)
    prenet_dim: PositiveInt = 256
    prenet_dropout_rate: Fraction = 0.5
    lstmp_layers: PositiveInt = 2
    lstmp_dropout_rate: Fraction = 0.2
    lstmp_layernorm: bool = False
    lstmp_proj_dim: PositiveInt = 256

    def widths(self) -> tuple[int | None, int | None, int | None]:
        return self.input_dim, self.spk_emb_dim, self.output_dim

    def translated(self) -> Tree:
        params = {
            "width": self.hidden_dim,
            "speaker_join": self.spk_emb_integration_type,
            "autoregressive": self.ar,
            "encoder": {"recurrent": self.encoder_type == "taco2"},
            "prenet": {"channels": [self.prenet_dim] * self.prenet_layers, "dropout": self.prenet_dropout_rate},
            "lstm": {
                "layers": self.lstmp_layers,
                "channels": self.hidden_dim,
                "projection": self.lstmp_proj_dim,
                "dropout": self.lstmp_dropout_rate,
                "layer_norm": self.lstmp_layernorm,
            },
        }
        return {"decoder_params": params}


class TacoMOL(Params):
    trainer = "TacoMOLTrainer"
    unused = ()

    bottle_neck_feature_dim: PositiveInt | None = None
    spk_embed_dim: PositiveInt | None = None
    out_dim: PositiveInt | None = None

    def widths(self) -> tuple[int | None, int | None, int | None]:
        return self.bottle_neck_feature_dim, self.spk_embed_dim, self.out_dim

    def translated(self) -> Tree:
        return {}  # EasyVC's sizes are fixed, and are Timbrel's defaults


class GradTTS(Params):
    trainer = "GradTTSTrainer"
    unused = ("filter_channels_dp", "use_text_encoder", "window_size", "use_prior_loss")

    input_dim: PositiveInt | None = None
    spk_emb_dim: PositiveInt | None = None
    n_feats: PositiveInt | None = None
    n_enc_channels: PositiveInt = 192
    filter_channels: PositiveInt = 768
    n_enc_layers: PositiveInt = 6
    n_heads: PositiveInt = 2
    enc_kernel: PositiveInt = 3
    enc_dropout: Fraction = 0.1
    dec_dim: PositiveInt = 64
    beta_min: PositiveFloat = 0.05
    beta_max: PositiveFloat = 20.0
    pe_scale: PositiveFloat = 1000.0

    def widths(self) -> tuple[int | None, int | None, int | None]:
        return self.input_dim, self.spk_emb_dim, self.n_feats

    def translated(self) -> Tree:
        params = {
            "width": self.n_enc_channels,
            "beta_min": self.beta_min,
            "beta_max": self.beta_max,
            "prior": _encoder(self.n_enc_layers, self.n_heads, self.filter_channels, self.enc_kernel, self.enc_dropout),
            "unet": {"channels": [self.dec_dim * times for times in (1, 2, 4)], "time_scale": self.pe_scale},
        }
        return {"decoder_params": params, "clip_norm": 1.0}


class _WaveformParams(Params):
    input_dim: PositiveInt | None = None
    spk_emb_dim: PositiveInt | None = None
    n_heads: PositiveInt = 2
    n_layers: PositiveInt = 6
    kernel_size: PositiveInt = 3
    p_dropout: Fraction = 0.1
    filter_channels: PositiveInt
    segment_size: PositiveInt

    @model_validator(mode="after")
    def _check_segment(self) -> Self:
        if self.segment_size % HOP:
            raise ValueError(f"segment_size must be a whole number of frames. Make it a multiple of {HOP}.")
        return self

    def widths(self) -> tuple[int | None, int | None, int | None]:
        return self.input_dim, self.spk_emb_dim, None

    def encoder(self) -> Tree:
        return _encoder(self.n_layers, self.n_heads, self.filter_channels, self.kernel_size, self.p_dropout)


class VITS(_WaveformParams):
    trainer = "VITSTrainer"
    unused = ("n_layers_q", "use_spectral_norm")

    filter_channels: PositiveInt = 768
    segment_size: PositiveInt = 9600
    spec_channels: PositiveInt = 513
    inter_channels: PositiveInt = 192
    hidden_channels: PositiveInt = 192
    resblock: PositiveInt = 1
    resblock_kernel_sizes: Sizes = (3, 7, 11)
    resblock_dilation_sizes: tuple[Sizes, ...] = ((1, 3, 5),)
    upsample_initial_channel: PositiveInt = 512
    upsample_rates: Sizes = (8, 5, 3, 2)
    upsample_kernel_sizes: Sizes = (15, 15, 5, 5)
    filter_length: PositiveInt = 1024
    win_length: PositiveInt = 1024
    hop_length: PositiveInt = HOP
    n_mels_channels: PositiveInt = 80
    sampling_rate: PositiveInt = SAMPLE_RATE

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.resblock_dilation_sizes)) != 1:
            raise ValueError(
                "all residual blocks share their dilations here. Make resblock_dilation_sizes' rows equal."
            )
        if (self.sampling_rate, self.hop_length) != (SAMPLE_RATE, HOP):
            raise ValueError(f"EasyVC's features need sampling_rate {SAMPLE_RATE} and hop_length {HOP}. Set those.")
        if self.spec_channels != (bins := self.filter_length // 2 + 1):
            raise ValueError(f"the posterior and the mel loss share one transform here. Set spec_channels to {bins}.")
        return self

    def translated(self) -> Tree:
        params = {
            "width": self.hidden_channels,
            "latent_channels": self.inter_channels,
            "segment_frames": self.segment_size // HOP,
            "prior": self.encoder(),
            "posterior": {"channels": self.hidden_channels},
            "flow": {"channels": self.hidden_channels},
            "generator": {
                "type": "hifigan",
                "channels": self.upsample_initial_channel,
                "upsample_rates": self.upsample_rates,
                "upsample_kernels": self.upsample_kernel_sizes,
                "resblock": self.resblock,
                "resblock_kernels": self.resblock_kernel_sizes,
                "resblock_dilations": self.resblock_dilation_sizes[0],
            },
            "sampling": {"temperature": 1.0},
        }
        spectrum = {"n_fft": self.filter_length, "win_length": self.win_length, "n_mels": self.n_mels_channels}
        return {"decoder_params": params, "spectrum": spectrum}


class DiffWave(_WaveformParams):
    trainer = "DiffWaveTrainer"
    unused = ("inter_channels",)

    filter_channels: PositiveInt = 128
    segment_size: PositiveInt = 14400
    use_text_encoder: bool = True
    hidden_channels: PositiveInt = 64
    residual_channels: PositiveInt = 64
    residual_layers: PositiveInt = 30
    dilation_cycle_length: PositiveInt = 10
    noise_steps: PositiveInt = 100
    noise_start: PositiveFloat = 1e-5
    noise_end: PositiveFloat = 0.05
    infer_noise: tuple[PositiveFloat, ...] = (1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.1, 0.2, 0.5)
    fast_sampling: bool = True

    def translated(self) -> Tree:
        params = {
            "width": self.hidden_channels,
            "segment_frames": self.segment_size // HOP,
            "encoder": self.encoder() if self.use_text_encoder else None,
            "denoiser": {
                "channels": self.residual_channels,
                "layers": self.residual_layers,
                "dilation_cycle": self.dilation_cycle_length,
            },
            "noise": {"steps": self.noise_steps, "start": self.noise_start, "end": self.noise_end},
            "sampling": {"fast": self.fast_sampling, "fast_betas": self.infer_noise},
        }
        return {"decoder_params": params}


def _encoder(layers: int, heads: int, filters: int, kernel: int, dropout: float) -> Tree:
    return {"layers": layers, "heads": heads, "filter_channels": filters, "kernels": [kernel] * 2, "dropout": dropout}


DECODERS: dict[str, type[Params]] = {
    params.__name__: params for params in (FastSpeech2, TacoAR, TacoMOL, VITS, GradTTS, DiffWave)
}

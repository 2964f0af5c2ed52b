"""The `decoder_params` of EasyVC's six decoders, each key annotated with the Timbrel settings that it sets."""

from collections.abc import Callable
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from timbrel.easyvc.dump import HOP, SAMPLE_RATE
from util.config.settings import Fraction, Settings, Sizes
from util.config.tree import Tree


class To:
    """Marks an EasyVC key with the dotted Timbrel `keys`, within `section`, that get its value after `convert`."""

    def __init__(self, *keys: str, section: str = "decoder_params.", convert: Callable = lambda value: value) -> None:
        self.keys, self.convert = [section + key for key in keys], convert


# Timbrel takes these widths from the features, so the stated ones are only checked against them.
ContentWidth = Annotated[PositiveInt | None, To("content", section="widths.")]
SpeakerWidth = Annotated[PositiveInt | None, To("speaker", section="widths.")]
MelWidth = Annotated[PositiveInt | None, To("mel", section="widths.")]
_SegmentSize = Annotated[PositiveInt, Field(multiple_of=HOP), To("segment_frames", convert=lambda size: size // HOP)]

_ADAMW = {"optimizer.type": "adamw", "optimizer.weight_decay": 0.01}  # torch's default decay
_INFER_NOISE = (1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.1, 0.2, 0.5)


class _Section(Settings):
    def translated(self) -> Tree:
        """Return the Timbrel settings that this section and its subsections imply, by dotted key."""
        settings: Tree = {}
        for name, value in self:
            if isinstance(value, _Section):
                settings |= value.translated()
            for target in type(self).model_fields[name].metadata:
                if isinstance(target, To):
                    settings |= dict.fromkeys(target.keys, target.convert(value))
        return settings


class Params(_Section):
    """One decoder's keys. A key that a file lacks has the value that EasyVC's other files give it."""

    trainer: ClassVar[str]
    unused: ClassVar[tuple[str, ...]] = ()  # keys that are dead in EasyVC, or size a part that Timbrel lacks
    fixed: ClassVar[Tree] = {}  # Timbrel settings for what EasyVC's code hard-codes
    lengths: ClassVar[dict[str, list[str]]] = {}  # the Timbrel keys that a top-level length of EasyVC's sets


def _twice(kernel: int) -> list[int]:
    return [kernel, kernel]


class _Prenet(_Section):
    input_dim: ContentWidth = None
    conv_kernel_size: Annotated[PositiveInt, To("content_kernel")] = 3


class _Transformer(_Section):
    encoder_layer: Annotated[PositiveInt, To("encoder.layers")] = 4
    encoder_head: Annotated[PositiveInt, To("encoder.heads")] = 2
    encoder_hidden: Annotated[PositiveInt, To("width")] = 256
    encoder_dropout: Annotated[Fraction, To("encoder.dropout")] = 0.1
    decoder_layer: Annotated[PositiveInt, To("decoder.layers")] = 4
    decoder_head: Annotated[PositiveInt, To("decoder.heads")] = 2
    decoder_hidden: PositiveInt = 256
    decoder_dropout: Annotated[Fraction, To("decoder.dropout")] = 0.1
    conv_filter_size: Annotated[PositiveInt, To("encoder.filter_channels", "decoder.filter_channels")] = 1024
    conv_kernel_size: Annotated[tuple[PositiveInt, PositiveInt], To("encoder.kernels", "decoder.kernels")] = (3, 1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.encoder_hidden != self.decoder_hidden:
            raise ValueError("the encoder feeds the decoder directly. Make encoder_hidden and decoder_hidden equal.")
        return self


class _Postnet(_Section):
    n_layers: Annotated[NonNegativeInt, To("postnet.layers")] = 5
    n_filts: Annotated[PositiveInt, To("postnet.kernel")] = 5
    n_chans: Annotated[PositiveInt, To("postnet.channels")] = 256
    dropout_rate: Annotated[Fraction, To("postnet.dropout")] = 0.5


class FastSpeech2(Params):
    trainer = "FS2Trainer"
    unused = ("input_dim", "use_text_encoder", "max_len", "prenet.dropout", "postnet.idim", "postnet.odim")
    fixed = {"optimizer.type": "adam", "scheduler.type": "noam"}

    out_dim: MelWidth = None
    spk_emb_dim: SpeakerWidth = None
    max_seq_len: Annotated[PositiveInt, To("crop_frames", section="")] = 1000
    prenet: _Prenet = _Prenet()
    transformer: _Transformer = _Transformer()
    postnet: _Postnet = _Postnet()


class TacoAR(Params):
    trainer = "TacoARTrainer"
    unused = ("resample_ratio",)
    fixed = {**_ADAMW, "scheduler.type": "linear"}

    input_dim: ContentWidth = None
    output_dim: MelWidth = None
    spk_emb_dim: SpeakerWidth = None
    spk_emb_integration_type: Annotated[Literal["concat", "add"], To("speaker_join")] = "concat"
    encoder_type: Annotated[Literal["taco2", "ffn"], To("encoder.recurrent", convert=lambda x: x == "taco2")] = "taco2"
    ar: Annotated[bool, To("autoregressive")] = True
    hidden_dim: Annotated[PositiveInt, To("width", "lstm.channels")] = 1024
    prenet_layers: PositiveInt = Field(default=2, le=100)
    prenet_dim: PositiveInt = 256
    prenet_dropout_rate: Annotated[Fraction, To("prenet.dropout")] = 0.5
    lstmp_layers: Annotated[PositiveInt, To("lstm.layers")] = 2
    lstmp_dropout_rate: Annotated[Fraction, To("lstm.dropout")] = 0.2
    lstmp_layernorm: Annotated[bool, To("lstm.layer_norm")] = False
    lstmp_proj_dim: Annotated[PositiveInt, To("lstm.projection")] = 256

    def translated(self) -> Tree:
        return super().translated() | {"decoder_params.prenet.channels": [self.prenet_dim] * self.prenet_layers}


class TacoMOL(Params):
    """EasyVC hard-codes this decoder's sizes, and they are Timbrel's defaults."""

    trainer = "TacoMOLTrainer"
    fixed = TacoAR.fixed
    lengths = {"frames_per_step": ["decoder_params.frames_per_step"]}

    bottle_neck_feature_dim: ContentWidth = None
    spk_embed_dim: SpeakerWidth = None
    out_dim: MelWidth = None


class GradTTS(Params):
    trainer = "GradTTSTrainer"
    unused = ("filter_channels_dp", "use_text_encoder", "window_size", "use_prior_loss")
    fixed = {"optimizer.type": "adam", "scheduler.type": "constant", "clip_norm": 1.0}
    lengths = {"mel_segment_length": ["crop_frames", "decoder_params.segment_frames"]}

    input_dim: ContentWidth = None
    spk_emb_dim: SpeakerWidth = None
    n_feats: MelWidth = None
    n_enc_channels: Annotated[PositiveInt, To("width")] = 192
    filter_channels: Annotated[PositiveInt, To("prior.filter_channels")] = 768
    n_enc_layers: Annotated[PositiveInt, To("prior.layers")] = 6
    n_heads: Annotated[PositiveInt, To("prior.heads")] = 2
    enc_kernel: Annotated[PositiveInt, To("prior.kernels", convert=_twice)] = 3
    enc_dropout: Annotated[Fraction, To("prior.dropout")] = 0.1
    dec_dim: Annotated[PositiveInt, To("unet.channels", convert=lambda dim: [dim, 2 * dim, 4 * dim])] = 64
    beta_min: Annotated[PositiveFloat, To("beta_min")] = 0.05
    beta_max: Annotated[PositiveFloat, To("beta_max")] = 20.0
    pe_scale: Annotated[PositiveFloat, To("unet.time_scale")] = 1000.0


class VITS(Params):
    trainer = "VITSTrainer"
    unused = ("n_layers_q", "use_spectral_norm")
    fixed = {**_ADAMW, "scheduler.type": "exponential"}
    fixed |= {"decoder_params.generator.type": "hifigan", "decoder_params.sampling.temperature": 1.0}
    lengths = {"spec_max_len": ["crop_frames"]}

    input_dim: ContentWidth = None
    spk_emb_dim: SpeakerWidth = None
    segment_size: _SegmentSize = 9600
    inter_channels: Annotated[PositiveInt, To("latent_channels")] = 192
    hidden_channels: Annotated[PositiveInt, To("width", "posterior.channels", "flow.channels")] = 192
    filter_channels: Annotated[PositiveInt, To("prior.filter_channels")] = 768
    n_heads: Annotated[PositiveInt, To("prior.heads")] = 2
    n_layers: Annotated[PositiveInt, To("prior.layers")] = 6
    kernel_size: Annotated[PositiveInt, To("prior.kernels", convert=_twice)] = 3
    p_dropout: Annotated[Fraction, To("prior.dropout")] = 0.1
    resblock: Annotated[PositiveInt, To("generator.resblock")] = 1
    resblock_kernel_sizes: Annotated[Sizes, To("generator.resblock_kernels")] = (3, 7, 11)
    resblock_dilation_sizes: tuple[Sizes, ...] = ((1, 3, 5),)
    upsample_initial_channel: Annotated[PositiveInt, To("generator.channels")] = 512
    upsample_rates: Annotated[Sizes, To("generator.upsample_rates")] = (8, 5, 3, 2)
    upsample_kernel_sizes: Annotated[Sizes, To("generator.upsample_kernels")] = (15, 15, 5, 5)
    filter_length: Annotated[PositiveInt, To("n_fft", section="spectrum.")] = 1024
    win_length: Annotated[PositiveInt, To("win_length", section="spectrum.")] = 1024
    n_mels_channels: Annotated[PositiveInt, To("n_mels", section="spectrum.")] = 80
    spec_channels: PositiveInt = 513
    hop_length: PositiveInt = HOP
    sampling_rate: PositiveInt = SAMPLE_RATE

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.resblock_dilation_sizes)) != 1:
            raise ValueError("all residual blocks share their dilations. Make resblock_dilation_sizes' rows equal.")
        if (self.sampling_rate, self.hop_length) != (SAMPLE_RATE, HOP):
            raise ValueError(f"EasyVC's features need sampling_rate {SAMPLE_RATE} and hop_length {HOP}. Set those.")
        if self.spec_channels != (bins := self.filter_length // 2 + 1):
            raise ValueError(f"the posterior and the mel loss share one transform here. Set spec_channels to {bins}.")
        return self

    def translated(self) -> Tree:
        return super().translated() | {"decoder_params.generator.resblock_dilations": self.resblock_dilation_sizes[0]}


class DiffWave(Params):
    trainer = "DiffWaveTrainer"
    unused = ("inter_channels",)
    fixed = {"optimizer.type": "adam", "scheduler.type": "constant"}
    lengths = VITS.lengths

    input_dim: ContentWidth = None
    spk_emb_dim: SpeakerWidth = None
    segment_size: _SegmentSize = 14400
    use_text_encoder: bool = True
    hidden_channels: Annotated[PositiveInt, To("width")] = 64
    filter_channels: Annotated[PositiveInt, To("encoder.filter_channels")] = 128
    n_heads: Annotated[PositiveInt, To("encoder.heads")] = 2
    n_layers: Annotated[PositiveInt, To("encoder.layers")] = 6
    kernel_size: Annotated[PositiveInt, To("encoder.kernels", convert=_twice)] = 3
    p_dropout: Annotated[Fraction, To("encoder.dropout")] = 0.1
    residual_channels: Annotated[PositiveInt, To("denoiser.channels")] = 64
    residual_layers: Annotated[PositiveInt, To("denoiser.layers")] = 30
    dilation_cycle_length: Annotated[PositiveInt, To("denoiser.dilation_cycle")] = 10
    noise_steps: Annotated[PositiveInt, To("noise.steps")] = 100
    noise_start: Annotated[PositiveFloat, To("noise.start")] = 1e-5
    noise_end: Annotated[PositiveFloat, To("noise.end")] = 0.05
    infer_noise: Annotated[tuple[PositiveFloat, ...], To("sampling.fast_betas")] = _INFER_NOISE
    fast_sampling: Annotated[bool, To("sampling.fast")] = True

    def translated(self) -> Tree:
        return super().translated() | ({} if self.use_text_encoder else {"decoder_params.encoder": None})


DECODERS: dict[str, type[Params]] = {
    params.__name__: params for params in (FastSpeech2, TacoAR, TacoMOL, VITS, GradTTS, DiffWave)
}

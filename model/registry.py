"""Every trainer that a config's `trainer` can name: these, and those that other packages offer."""

from decoder.base import Trainer
from decoder.diffwave.trainer import DiffWaveTrainer
from decoder.fastspeech2.trainer import FS2Trainer
from decoder.flow.trainer import FlowTrainer
from decoder.grad_tts.trainer import GradTTSTrainer
from decoder.taco_ar.trainer import TacoARTrainer
from decoder.taco_mol.trainer import TacoMOLTrainer
from decoder.vits.trainer import VITSTrainer
from model.recognizer.trainer import RecognizerTrainer
from model.vocoder.trainable.trainer import VocoderTrainer
from util.registry import Registry

_DECODERS: list[type[Trainer]] = [
    FS2Trainer,
    TacoARTrainer,
    TacoMOLTrainer,
    VITSTrainer,
    GradTTSTrainer,
    DiffWaveTrainer,
    FlowTrainer,
]

TRAINERS: Registry[Trainer] = Registry(
    "trainer", Trainer, "timbrel.trainers", [*_DECODERS, VocoderTrainer, RecognizerTrainer]
)

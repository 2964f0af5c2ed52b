from model.build import restore_model
from model.files import checkpoints
from model.settings import ModelSettings
from model.voice import Statistics, Voice
from util.config.settings import parse_settings


class Checkpoint(checkpoints.Checkpoint):
    def model_settings(self) -> ModelSettings:
        saved = {key: value for key, value in self.config.items() if key in ModelSettings.model_fields}
        return parse_settings(ModelSettings, saved)

    def model_statistics(self) -> Statistics:
        return parse_settings(Statistics, self.statistics, "statistics")

    def voice(self) -> Voice:
        return restore_model(self.model_settings(), self.model_statistics(), {**self.model, **self.ema}, self.saved_as)

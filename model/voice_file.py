from model.export import export_voice
from model.stored import StoredModel, is_voice_file, open_voice

read_voice_file = StoredModel.of_voice_file
__all__ = ["export_voice", "is_voice_file", "open_voice", "read_voice_file"]

"""Tiny models with random weights, saved as the hub's are."""

import torch
from transformers import AutoConfig, AutoModel, AutoModelForAudioXVector, Wav2Vec2FeatureExtractor


def save_tiny_encoder(folder, architecture="wav2vec2", **changes):
    """The real architecture, with small random weights."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    config = AutoConfig.for_model(architecture, conv_dim=[8] * 7, num_conv_pos_embedding_groups=2, **sizes, **changes)
    network = AutoModel.from_config(config).eval()
    with torch.no_grad():
        for parameter in network.parameters():  # so that layers differ, and a stray norm is no identity
            parameter.add_(0.2 * torch.randn_like(parameter))
    network.save_pretrained(folder)
    return network


def save_tiny_speaker_model(folder):
    """The real architecture, with small random weights."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = AutoConfig.for_model(
        "wavlm", conv_dim=[8] * 7, num_conv_pos_embedding_groups=2, tdnn_dim=[8] * 5, xvector_output_dim=12, **sizes
    )
    torch.manual_seed(0)
    network = AutoModelForAudioXVector.from_config(config).eval()
    network.save_pretrained(folder)
    Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return network

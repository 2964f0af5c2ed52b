# One voice that converts live on one CPU core: `timbrel live RUN`. It needs no model download.
extends: voice
config_version: 1

# Each frame of look_ahead adds 20 ms to a delay of 54 ms. Values from 0 to 4 made no difference that 40 clips could show.
content: {type: causal, name: causal_encoder, look_ahead: 2}
retrieval: 0.0
decoder_params: {causal: true, sampling: {postfilter: 1.6}}

# A voice that converts files with the encoder of live use too. It needs no model download, and loses more words.
extends: voice
config_version: 1

# Each frame of look_ahead adds 20 ms to a delay of 54 ms. Values from 0 to 4 made no difference that 40 clips could show.
content: {type: causal, name: causal_encoder, look_ahead: 0}
live_content: null
retrieval: 0.0

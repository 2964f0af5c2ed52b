"""Live conversion: a stream of blocks, a sound card or a pipe, and its export to ONNX."""

"""One step of live conversion. It takes and returns plain tensors and state, so that it can be exported to ONNX."""

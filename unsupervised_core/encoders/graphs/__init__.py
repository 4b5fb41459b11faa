"""ONNX graphs of the built-in networks, written from their published weights."""

"""ONNX, written from the tape."""

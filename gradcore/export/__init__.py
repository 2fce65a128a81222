"""Writing a model as ONNX or as one C file. Internal: the public names are `onnx.export` and `export_c`."""

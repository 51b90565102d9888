"""The ONNX operators for each primitive, and the file that holds them."""

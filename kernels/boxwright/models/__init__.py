"""ONNX model files: what they say of themselves, their specs, and running them. The server only reads them."""

"""The Open Inference Protocol over HTTP, with Triton's binary tensor extension. See docs/http.md."""

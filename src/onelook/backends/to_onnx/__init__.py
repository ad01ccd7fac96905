"""Turn a PyTorch model into an ONNX graph, for the CPU backend and for exports."""

"""From a PyTorch network to ONNX and OpenVINO files."""

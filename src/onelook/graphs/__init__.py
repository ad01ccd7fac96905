"""The network as ONNX graphs, for engines that run without PyTorch and for exports."""

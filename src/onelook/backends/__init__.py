"""Ways to run the network, behind one protocol.

`choose.open_backend` picks one of these backends:

    sparse     weights on a CPU (the default), with boxes for the likely anchors only
    exported   an export, ours or Ultralytics'
    pytorch    weights on any device
    cuda       the same, replayed as a CUDA graph

The first two leave the arithmetic to a session of `openvino`, `onnxruntime`, `ncnn` or `litert`.
"""

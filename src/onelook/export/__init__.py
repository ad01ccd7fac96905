"""Write a model as ONNX or OpenVINO, and check the result against the model that it came from."""

"""A fitted model outside its job: prediction, the model directory, ONNX and retraining."""

"""Predictions for valid requests: features, ONNX graphs, traffic index, coordinates, distance."""

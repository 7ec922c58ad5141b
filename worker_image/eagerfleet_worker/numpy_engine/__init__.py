"""The `numpy` engine's process: a server that speaks TensorFlow's eager protocol and computes with NumPy."""

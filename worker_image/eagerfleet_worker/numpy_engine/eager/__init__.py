"""The `numpy` engine: TensorFlow's eager and worker services, on NumPy."""

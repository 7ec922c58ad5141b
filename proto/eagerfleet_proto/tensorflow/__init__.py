"""TensorFlow's formats: tensors, attributes, op signatures, device names, ServerDefs and checkpoints."""

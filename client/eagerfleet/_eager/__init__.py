"""Remote eager execution: contexts, tensors, ops, gradients, functions, variables and checkpoints."""

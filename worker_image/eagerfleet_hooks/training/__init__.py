"""Counts the steps of an unchanged TensorFlow script, holds its state, and catches it up. See docs/memory.md."""

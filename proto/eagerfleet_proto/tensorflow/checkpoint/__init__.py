"""Checkpoints in TensorFlow's tensor-bundle format.

A checkpoint is `PREFIX.index`, a sorted table from names to entries, and `PREFIX.data-I-of-N`, which hold the bytes.
"""

from eagerfleet_proto.tensorflow.checkpoint.reader import Entry, Reader, read_one_save
from eagerfleet_proto.tensorflow.checkpoint.slices import Slice
from eagerfleet_proto.tensorflow.checkpoint.writer import Part, merge, write

__all__ = ["Entry", "Part", "Reader", "Slice", "merge", "read_one_save", "write"]

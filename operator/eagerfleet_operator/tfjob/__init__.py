"""Turns a Kubeflow TFJob or PyTorchJob into a Cluster."""

from eagerfleet_operator.tfjob.conversion import Conversion, convert_job, kind_of
from eagerfleet_operator.tfjob.output import to_yaml

__all__ = ["Conversion", "convert_job", "kind_of", "to_yaml"]

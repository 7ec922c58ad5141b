"""Turns a Kubeflow TFJob into a Cluster."""

from eagerfleet_operator.tfjob.conversion import Conversion, convert_tfjob, is_tfjob
from eagerfleet_operator.tfjob.output import to_yaml

__all__ = ["Conversion", "convert_tfjob", "is_tfjob", "to_yaml"]

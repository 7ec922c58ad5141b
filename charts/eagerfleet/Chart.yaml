apiVersion: v2
name: eagerfleet
description: An operator for eager TensorFlow-style clusters that repair and resize themselves
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"

"""`eagerfleet drill`: runs a Cluster locally, injects faults, and says what each cost."""

"""What eagerfleet's own operator and engine need of the client. Unlike `eagerfleet.__all__`, it may change."""

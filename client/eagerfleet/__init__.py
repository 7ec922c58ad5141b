"""The eagerfleet client library."""

"""Promises, cancellation and the thread pool, on which the transport and the rest of the engine are built."""

"""gRPC over plain HTTP/2, as much of it as TensorFlow uses.

grpcio's Python server passes each message between three threads, which alone takes longer than TensorFlow's whole
answer to a small op. Here the thread that reads a request also answers it, and another takes over the reading only
if that turns out to be slow.
"""

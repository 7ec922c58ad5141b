"""A stock `tf.distribute.Server`, which imports TensorFlow first and learns its slot from the agent later."""

from __future__ import annotations

import os

from eagerfleet_hooks.channel import Channel, Ping, Serve, Serving, Warm


def main() -> None:
    """Serves until the agent is gone."""
    channel = Channel()
    import tensorflow as tf

    channel.send(Warm())
    servers = []
    for message in channel:
        if isinstance(message, Serve):
            servers.append(tf.distribute.Server(tf.train.ServerDef.FromString(message.server_def)))
            channel.send(Serving())
        elif isinstance(message, Ping):
            channel.send(message)
    # A running server cannot be shut down.
    os._exit(0)

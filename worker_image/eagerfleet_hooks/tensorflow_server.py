"""A stock `tf.distribute.Server`, which imports TensorFlow first and learns its slot from the agent later."""

import base64
import json
import os
import socket
import sys


def main() -> None:
    link = socket.socket(fileno=int(os.environ["EAGERFLEET_LINK_FD"]))

    def send(word: str) -> None:
        link.sendall(json.dumps({word: True}).encode() + b"\n")

    del sys.path[0]
    import tensorflow as tf

    send("warm")
    servers = []
    for line in link.makefile("rb"):
        message = json.loads(line)
        if "server_def" in message:
            servers.append(tf.distribute.Server(tf.train.ServerDef.FromString(base64.b64decode(message["server_def"]))))
        send("serving" if "server_def" in message else "pong")
    # A running server cannot be shut down.
    os._exit(0)


if __name__ == "__main__":
    main()

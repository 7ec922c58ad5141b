"""A `command` task that evaluates what a test sends it, so that the test decides who does what, and when."""

import json
import os
import sys
from multiprocessing.connection import Connection
from socket import create_connection

import numpy as np

import eagerfleet as ef

if __name__ == "__main__":
    task = json.loads(os.environ["TF_CONFIG"])["task"]
    strings = Connection(create_connection(("127.0.0.1", int(sys.argv[1]))).detach())
    strings.send((f"{task['type']}/{task['index']}", os.getpid()))
    names = {"ef": ef, "np": np, "os": os}
    while True:
        source = strings.recv()
        try:
            strings.send(eval(source, names))
        except Exception as error:
            strings.send(error if isinstance(error, ef.Error) else RuntimeError(f"{type(error).__name__}: {error}"))

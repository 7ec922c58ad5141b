import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import pytest


def _prepare():
    # With oneDNN, TensorFlow's kernels and its error codes depend on the processor.
    os.environ.update(TF_ENABLE_ONEDNN_OPTS="0", TF_CPP_MIN_LOG_LEVEL="3")


@pytest.fixture(scope="session")
def apart():
    """Calls a function in a process of its own, which imports TensorFlow once, and with these settings."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result(timeout=550)

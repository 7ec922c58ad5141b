"""Has the processor treat denormal floats as zero, as TensorFlow does in its kernels."""

import ctypes
import platform
import sys

# Where Linux's `fenv_t` has the control register, in words, and that register's bits for flushing.
_CONTROLS = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24)}


def flush_to_zero() -> None:
    """Applies to this thread, and to those that it starts later. Does nothing on other platforms."""
    if sys.platform == "linux" and (control := _CONTROLS.get(platform.machine())):
        word, bits = control
        library, environment = ctypes.CDLL(None), (ctypes.c_uint32 * 16)()
        if hasattr(library, "fegetenv") and not library.fegetenv(environment):
            environment[word] |= bits
            library.fesetenv(environment)

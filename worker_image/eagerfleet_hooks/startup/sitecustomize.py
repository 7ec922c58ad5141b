"""Python imports this as it starts, since the agent puts its folder first on PYTHONPATH. It installs the hooks."""

import importlib
import os
import runpy
import sys

_here = os.path.dirname(os.path.realpath(__file__))
sys.path[:] = [each for each in sys.path if os.path.realpath(each) != _here]
try:
    runpy.run_path(os.path.join(_here, os.pardir, "boot.py"))["load_package"]()
    importlib.import_module("eagerfleet_hooks.import_watch").install()
finally:
    # The image's own module of this name, which this one has hidden.
    _own = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError:
        sys.modules[__name__] = _own

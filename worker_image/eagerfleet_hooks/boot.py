"""`python boot.py MODULE ARGUMENT...` runs a module of this package in a Python where eagerfleet is not installed.

The package is loaded by its location. Its parent folder must stay off `sys.path`: in a pod that folder also holds
the agent's own protobuf and gRPC, which would hide the user's.
"""

import importlib
import importlib.util
import os
import sys

PACKAGE = "eagerfleet_hooks"


def load_package() -> None:
    """Makes the package importable, unless it is loaded already."""
    folder = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [each for each in sys.path if each != folder]
    if PACKAGE in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(PACKAGE, os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    package = sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def main() -> None:
    """Calls the `main` of the module that is named first."""
    load_package()
    importlib.import_module(f"{PACKAGE}.{sys.argv.pop(1)}").main()


if __name__ == "__main__":
    main()

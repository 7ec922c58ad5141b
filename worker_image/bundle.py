"""Assembles the agent with its own interpreter and C library, so that it runs in any image of the same architecture.

`bundle.py DIR` writes DIR/agent, and DIR/numpy with what only that engine needs. An init container copies them into
one folder, where `lib/ld.so --library-path lib python` starts the interpreter.
"""

import compileall
import importlib.util
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

PARTS = {
    "agent": [
        "eagerfleet_proto",
        "eagerfleet_runtime",
        "eagerfleet_hooks",
        "eagerfleet_worker",
        "grpc",
        "grpc_health",
        "google",
        "psutil",
        "prometheus_client",
        "typing_extensions",
    ],
    "numpy": ["eagerfleet", "numpy", "ml_dtypes", "fsspec", "google_crc32c", "hpack"],
}
UNUSED = shutil.ignore_patterns(
    *(
        "__pycache__",
        "test",
        "tests",
        "site-packages",
        "dist-packages",
        "config-3*",
        "*.pyi",
        "*.a",
    ),
    *(
        "idlelib",
        "tkinter",
        "_tkinter*",
        "turtle*",
        "ensurepip",
        "lib2to3",
        "distutils",
        "pydoc_data",
        "venv",
        "_test*",
    ),
    *("curses", "_curses*", "readline*", "dbm", "_dbm*", "_gdbm*", "sqlite3", "_sqlite3*", "nis.*"),
)


def copy_package(name: str, site: Path) -> None:
    """Copies an installed package or module into the bundle."""
    spec = importlib.util.find_spec(name)
    assert spec, f"{name} is not installed"
    if not spec.submodule_search_locations:
        shutil.copy(str(spec.origin), site)
        return
    source = Path(next(iter(spec.submodule_search_locations)))
    # A wheel keeps the libraries that it links to beside it.
    for folder in filter(Path.exists, (source, source.with_name(f"{name}.libs"))):
        shutil.copytree(folder, site / folder.name, ignore=UNUSED)


def copy_libraries(part: Path, lib: Path) -> None:
    """Copies the shared libraries that the part's binaries link to, and their loader."""
    binaries = [path for path in part.rglob("*") if path.name in ("python", "py-spy") or ".so" in path.suffixes]
    linked = subprocess.run(["ldd", *filter(Path.is_file, binaries)], capture_output=True, text=True).stdout
    for library in {Path(path) for path in re.findall(r"(/\S+) \(0x", linked)}:
        if not library.resolve().is_relative_to(part):
            shutil.copy(library, lib / ("ld.so" if library.name.startswith("ld-linux") else library.name))


def main(root: Path) -> None:
    """Writes the bundle, and checks that the agent can be imported from it."""
    agent = root / "agent"
    shutil.copytree(sysconfig.get_path("stdlib"), agent / "stdlib", ignore=UNUSED)
    (agent / "stdlib/sitecustomize.py").unlink(missing_ok=True)
    shutil.copy(Path(sys.executable).resolve(), agent / "python")
    shutil.copy(Path(sysconfig.get_path("scripts"), "py-spy"), agent)
    # With this file, the interpreter ignores the PYTHON variables of the user's image.
    (agent / "python._pth").write_text("stdlib\nstdlib/lib-dynload\nsite\n")
    (agent / "lib").mkdir()
    for name, packages in PARTS.items():
        site = root / name / "site"
        site.mkdir(parents=True)
        for package in packages:
            copy_package(package, site)
        copy_libraries(root / name, agent / "lib")
    # The engine needs the user's kernels and file systems. The agent stays apart from all that the image holds.
    with (agent / "site/eagerfleet_worker/numpy_engine/__init__.py").open("a") as engine:
        engine.write("\nfrom eagerfleet_worker.common import image_packages\n\nimage_packages.add_to_path()\n")
    # Copying changes the times that bytecode is usually checked by.
    compileall.compile_dir(root, quiet=2, workers=0, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    python = [agent / "lib/ld.so", "--library-path", agent / "lib", agent / "python"]
    subprocess.run([*python[:-1], agent / "py-spy", "--version"], check=True)
    subprocess.run(
        [*python, "-c", "import eagerfleet_worker.agent.network, eagerfleet_worker.agent.metrics"], check=True
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))

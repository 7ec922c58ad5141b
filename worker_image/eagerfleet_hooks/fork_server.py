"""`fork_server.py MODULE,... PROGRAM...` imports the modules once, and forks the program whenever the agent asks.

PROGRAM is what follows Python's own options: a script, `-m MODULE` or `-c CODE`, and its arguments.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import runpy
import socket
import sys
import types


def serve(link: socket.socket) -> dict[str, str]:
    """Returns in each child, with its variables, and never in the server."""

    def send(**message: int) -> None:
        link.sendall(json.dumps(message).encode() + b"\n")

    send(warm=1)
    with link, link.makefile("rb") as requests:
        for line in requests:
            sys.stdout.flush()
            sys.stderr.flush()
            pid = os.fork()
            # On both sides, so that the group exists before either goes on.
            with contextlib.suppress(OSError):
                os.setpgid(pid, pid)
            if pid == 0:
                return dict(json.loads(line)["env"])
            send(pid=pid)
            status = os.waitpid(pid, 0)[1]
            send(code=128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status))
    os._exit(0)


def run(option: str, target: str, arguments: list[str]) -> None:
    """As Python itself would, in a `__main__` that lasts until the exit."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.argv = [option or target, *arguments]
    if option == "-c":
        exec(compile(target, "<string>", "exec", dont_inherit=True), vars(main))
    elif option == "-m":
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    elif os.path.isdir(target):
        runpy.run_path(target, run_name="__main__")
    else:
        main.__file__ = os.path.abspath(target)
        with open(target, "rb") as source:
            code = compile(source.read(), main.__file__, "exec", dont_inherit=True)
        exec(code, vars(main))


def main() -> None:
    modules, *program = sys.argv[1:]
    if not program:
        sys.exit("`preload` needs a script, -m MODULE or -c CODE after the interpreter")
    option = program[0][:2] if program[0][:2] in ("-m", "-c") else ""
    target, *arguments = program[1:] if program[0] == option else [program[0][len(option) :], *program[1:]]
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        sys.path[0] = {"-c": "", "-m": os.getcwd()}.get(option, os.path.dirname(os.path.realpath(target)))
    link = socket.socket(fileno=int(os.environ.pop("EAGERFLEET_LINK_FD")))
    link.set_inheritable(False)
    sys.argv = [option or target, *arguments]
    for module in modules.split(","):
        importlib.import_module(module)
    os.environ.update(serve(link))
    # Python's own generator reseeds itself in a child. NumPy's does not.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    run(option, target, arguments)


if __name__ == "__main__":
    main()

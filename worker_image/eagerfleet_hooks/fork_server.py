"""`fork_server MODULE,... PROGRAM...` imports the modules once, and forks the program whenever the agent asks.

PROGRAM is what follows Python's own options: a script, `-m MODULE` or `-c CODE`, and its arguments.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import runpy
import sys
import types

from eagerfleet_hooks.channel import Channel, Exited, Fork, Forked, Warm
from eagerfleet_hooks.launcher import exit_code, fan_out, let_read


def serve(channel: Channel) -> dict[str, str]:
    """Returns in each child, with its variables, and never in the server."""
    channel.send(Warm())
    for request in channel:
        assert isinstance(request, Fork)
        sys.stdout.flush()
        sys.stderr.flush()
        pid = os.fork()
        # On both sides, so that the group exists before either goes on.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        if pid == 0:
            channel.close()
            return request.env
        channel.send(Forked(pid))
        channel.send(Exited(exit_code(os.waitpid(pid, 0)[1])))
    os._exit(0)


def run(option: str, target: str, arguments: list[str]) -> None:
    """Runs the program as Python itself would, in a `__main__` that lasts until the exit."""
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
    """Imports the modules with the path that the program would have, and serves."""
    modules, *program = sys.argv[1:]
    if not program:
        sys.exit("`preload` needs a script, -m MODULE or -c CODE after the interpreter")
    option = program[0][:2] if program[0][:2] in ("-m", "-c") else ""
    target, *arguments = program[1:] if program[0] == option else [program[0][len(option) :], *program[1:]]
    if not sys.flags.isolated and not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, {"-c": "", "-m": os.getcwd()}.get(option, os.path.dirname(os.path.realpath(target))))
    channel = Channel()
    sys.argv = [option or target, *arguments]
    for module in modules.split(","):
        importlib.import_module(module)
    agent = os.getppid()
    os.environ.update(serve(channel))
    fan_out()
    let_read(agent)
    # Python's own generator reseeds itself in a child. NumPy's and PyTorch's do not.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    run(option, target, arguments)

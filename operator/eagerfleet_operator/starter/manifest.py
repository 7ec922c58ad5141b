"""Writes a commented Cluster for a script. Pure."""

import json
import re
from pathlib import PurePath

from eagerfleet_operator.spec.model import API_VERSION, MAX_NAME_LENGTH
from eagerfleet_operator.starter.script import Script

HEAD = """\
# Try it against faults: eagerfleet drill FILE. Run it here: eagerfleet run FILE. On Kubernetes: eagerfleet submit FILE.
# There the script's checkpoints need storage that outlives a pod and that all tasks share: a bucket, or a volume
# in each job's `template`.
apiVersion: {version}
kind: Cluster
metadata:
  name: {name}
spec:
"""
MIRRORED = """\
  # The script uses MultiWorkerMirroredStrategy, whose workers have to start together.
  restartScope: Cluster
  # After a fault it goes on from its last step, and not from its last checkpoint.
  recoverFrom: Memory
"""
SERVERS = """\
  # The script uses ParameterServerStrategy, so a lost worker restarts alone.
  restartScope: Task
  # A lost `ps` is refilled, and workers are added and removed, while the chief runs.
  recoverFrom: Memory
"""
RANKS = "  # The script joins other processes, which all start together.\n  framework: {}\n"
ALONE = "  # The script names no strategy for several machines, so it gets one task.\n"
SPARE = "spares: 0  # With 1, a warm pod waits to take a lost task's place."


def manifest_for(script: Script, path: str, image: str) -> str:
    """As YAML. `path` is how the command names the script."""
    pod = [f"image: {_quoted(image)}  # Kubernetes only. It needs what the script imports, and nothing of eagerfleet."]
    program = [*pod, *_program(script, path)]
    if "ParameterServerStrategy" in script.names:
        server = (
            program
            if "Server" in script.names
            else [*pod, "engine: tensorflow  # It only serves, so it needs no script."]
        )
        settings, jobs = (
            SERVERS,
            {"chief": program, "ps": ["replicas: 2", SPARE, *server], "worker": ["replicas: 2", *server]},
        )
    elif "MultiWorkerMirroredStrategy" in script.names:
        settings, jobs = MIRRORED, {"worker": ["replicas: 2", SPARE, *program]}
    elif framework := _framework(script):
        settings, jobs = RANKS.format(framework), {"worker": ["replicas: 2", SPARE, *program]}
    else:
        is_tensorflow = script.libraries and not {"torch", "jax"} & set(script.libraries)
        tracking = "  trackSteps: true  # Status then shows its progress.\n" if is_tensorflow else ""
        settings, jobs = ALONE + tracking, {"worker": ["replicas: 1", SPARE, *program]}
    if "evaluator" in script.texts and "SidecarEvaluator" in script.names:
        jobs["evaluator"] = program
    body = "".join(f"    {name}:\n" + "".join(f"      {line}\n" for line in lines) for name, lines in jobs.items())
    return f"{HEAD.format(version=API_VERSION, name=_quoted(_name_for(path)))}{settings}  jobs:\n{body}"


def _framework(script: Script) -> str | None:
    if "init_process_group" in script.names:
        return "pytorch"
    return "jax" if "jax" in script.libraries and {"distributed", "initialize"} <= script.names else None


def _program(script: Script, path: str) -> list[str]:
    lines = [f"command: [python, {_quoted(f'./{path}' if path.startswith('-') else path)}]"]
    if script.libraries and script.sets_env_first:
        lines += ["# Move the variables that the script sets before its imports to `env`, and restarts can be quicker:"]
    if script.libraries:
        preload = f"preload: [{', '.join(script.libraries)}]"
        lines += [
            f"# {preload}" if script.sets_env_first else f"{preload}  # Imported once, so that a restart need not."
        ]
    if script.required_env:
        given = ", ".join(f'{_quoted(name)}: ""' for name in script.required_env)
        lines += ["# The script reads these. Locally it also gets those of your shell.", f"# env: {{{given}}}"]
    return lines


def _name_for(path: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "-", PurePath(path).stem.lower()).lstrip("-0123456789")
    return name[:MAX_NAME_LENGTH].rstrip("-") or "train"


def _quoted(text: str) -> str:
    """JSON is YAML too, but for its way of escaping what lies beyond 16 bits."""
    return json.dumps(text, ensure_ascii=not text.isprintable())

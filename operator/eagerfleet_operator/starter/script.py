"""What a training script does, as far as its text shows. It is parsed, and never run."""

import ast
from dataclasses import dataclass

from eagerfleet_operator.spec.documents import BadInputError

# Importing these starts no thread and runs no op.
PRELOADABLE = ("tensorflow", "keras", "tf_keras", "torch", "jax")


@dataclass(frozen=True)
class Script:
    """The facts that decide its Cluster."""

    # Those of its classes, functions and attributes, and its texts.
    names: frozenset[str]
    texts: frozenset[str]
    libraries: tuple[str, ...]
    # It sets a variable before it imports those libraries, which may read that as they are imported.
    sets_env_first: bool
    required_env: tuple[str, ...]


def read_script(source: bytes, file: str) -> Script:
    """Raises BadInputError for what is not Python."""
    try:
        nodes = list(ast.walk(ast.parse(source, file)))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise BadInputError(f"{file}: it is not a Python script: {error}") from None
    names = {each.id for each in nodes if isinstance(each, ast.Name)}
    names |= {each.attr for each in nodes if isinstance(each, ast.Attribute)}
    names |= {each.name for each in nodes if isinstance(each, ast.alias)}
    imports = [(name, node.lineno) for node in nodes for name in _packages(node) if isinstance(node, ast.stmt)]
    lines = [line for name, line in imports if name in PRELOADABLE]
    lookups = [each for each in nodes if isinstance(each, ast.Subscript) and _is_environ(each.value)]
    writes: list[ast.expr] = [each for each in lookups if isinstance(each.ctx, ast.Store)]
    writes += [
        each
        for each in nodes
        if isinstance(each, ast.Attribute) and each.attr in ("setdefault", "update") and _is_environ(each.value)
    ]
    keys = {
        kind: {_text(each.slice) for each in lookups if isinstance(each.ctx, kind)} for kind in (ast.Load, ast.Store)
    }
    return Script(
        names=frozenset(names),
        texts=frozenset(map(_text, nodes)),
        libraries=tuple(each for each in PRELOADABLE if each in dict(imports)),
        sets_env_first=any(each.lineno < min(lines, default=0) for each in writes),
        required_env=tuple(
            sorted(each for each in keys[ast.Load] - keys[ast.Store] - {"TF_CONFIG"} if each.isidentifier())
        ),
    )


def _packages(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [each.name.partition(".")[0] for each in node.names]
    return (
        [node.module.partition(".")[0]] if isinstance(node, ast.ImportFrom) and node.module and not node.level else []
    )


def _is_environ(node: ast.expr) -> bool:
    return getattr(node, "attr", None) == "environ" or getattr(node, "id", None) == "environ"


def _text(node: ast.AST) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""

"""Writes YAML that kubectl reads back unchanged."""

import re
from typing import Any

import yaml

# Text that PyYAML would leave bare, and that Kubernetes' parser may take for a boolean or a number.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+.]?[0-9][-+._0-9a-fA-FoOxX]*")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: _Dumper, text: str) -> yaml.Node:
    style = "|" if "\n" in text else '"' if _AMBIGUOUS.fullmatch(text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


def _list(dumper: _Dumper, items: list[Any]) -> yaml.Node:
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, all(isinstance(item, int) for item in items))


_Dumper.add_representer(str, _text)
_Dumper.add_representer(list, _list)


def to_yaml(documents: list[dict[str, Any]]) -> str:
    """The documents as one YAML file."""
    return str(yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=120))

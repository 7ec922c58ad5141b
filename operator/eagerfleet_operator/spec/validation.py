"""Checks documents against the model and the rules, and words each fault for a person."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from eagerfleet_operator.spec import rules
from eagerfleet_operator.spec.documents import BadInputError, read_documents
from eagerfleet_operator.spec.model import GROUP, PATTERN_HINTS, Cluster, Job, Spec

M = TypeVar("M", bound=BaseModel)

METADATA_FIELDS = (
    *("name", "generateName", "namespace", "labels", "annotations", "finalizers", "ownerReferences", "managedFields"),
    *("uid", "resourceVersion", "generation", "selfLink"),
    *("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds"),
)
LABEL = "[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?"
LABEL_KEY = rf"((?=[^/]{{1,253}}/)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?{LABEL}"
LABEL_HINT = "up to 63 letters, digits, `-`, `_` or `.`, with a letter or digit at each end"
# Linux's limit for one argument, or one variable with its name, and the NUL at its end.
MAX_ARGUMENT_BYTES = 128 << 10
EXPECTED = {
    "string_type": "text (put it in quotes)",
    "int_type": "a whole number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a mapping",
    "model_type": "a mapping",
}
# The parts of a pod template that we read or add to. A list stands for any number of its one item.
# The key `str` stands for every key of a mapping.
TEXTS = {str: str}
CONTAINER_SHAPE = {
    "name": str,
    "image": str,
    "command": [str],
    "args": [str],
    "env": [{"name": str, "value": str}],
    "volumeMounts": [{}],
}
TEMPLATE_SHAPE = {
    "metadata": {"labels": TEXTS, "annotations": TEXTS},
    "spec": {
        "containers": [CONTAINER_SHAPE | {"ports": [{}], "resources": {}}],
        "initContainers": [CONTAINER_SHAPE],
        "volumes": [{}],
        "nodeSelector": TEXTS,
        "affinity": {"nodeAffinity": {}, "podAntiAffinity": {}},
    },
}


def load_clusters(file: Path) -> list[Cluster]:
    """Reads and validates the Clusters in a file. Documents of other kinds are skipped."""
    clusters, faults = [], []
    try:
        everything = read_documents(file)
    except BadInputError as error:
        raise BadInputError(*(f"{file}: {fault}" for fault in error.faults)) from None
    documents = [document for document in everything if _is_meant_as_cluster(document)]
    if documents:
        strays = [each for each in everything if not isinstance(each, dict)]
        faults += [f"{file}: a document must be a mapping, got {_brief(each)}" for each in strays]
    for number, document in enumerate(documents, 1):
        try:
            clusters.append(check_cluster(document))
        except BadInputError as error:
            where = f"{file}, Cluster {number}" if len(documents) > 1 else file
            faults += [f"{where}: {fault}" for fault in error.faults]
    if faults:
        raise BadInputError(*faults)
    return clusters


def load_one_cluster(file: Path) -> Cluster:
    """The file's Cluster, if it has just one."""
    clusters = load_clusters(file)
    if len(clusters) != 1:
        raise BadInputError(f"{file}: exactly one Cluster is needed, and the file holds {len(clusters)}")
    return clusters[0]


def _is_meant_as_cluster(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    group, kind = str(document.get("apiVersion") or "").partition("/")[0], document.get("kind")
    # Other products have a kind Cluster too.
    return group == GROUP or (
        kind == "Cluster" and (not group or bool(difflib.get_close_matches(group, [GROUP], 1, 0.8)))
    )


def check_cluster(document: dict[str, Any]) -> Cluster:
    """Validates one Cluster document, ignoring its status. Raises BadInputError with all its faults."""
    document = {key: value for key, value in document.items() if key != "status"}
    further = [*_metadata_faults(document.get("metadata")), *_rule_faults(document.get("spec"))]
    return _checked(Cluster, document, (), further)


def check_spec(document: Any) -> Spec:
    """Validates a Cluster's `spec` alone. Raises BadInputError with all its faults."""
    return _checked(Spec, document, ("spec",), list(_rule_faults(document)))


def check_scale(spec: Spec, job: str, replicas: int) -> Spec:
    """The spec with another size for one job."""
    if job not in spec.jobs:
        raise BadInputError(f"the Cluster has no job {job!r}{suggestion(job, spec.jobs)}")
    document = spec.to_json()
    document["jobs"][job]["replicas"] = replicas
    return check_spec(document)


def _checked(model: type[M], document: Any, prefix: tuple[str, ...], further: list[str]) -> M:
    try:
        result = model.model_validate(document)
    except ValidationError as error:
        raise BadInputError(*(_describe(model, each, prefix) for each in error.errors()), *further) from None
    if further:
        raise BadInputError(*further)
    return result


def _or_none(model: type[M], document: Any) -> M | None:
    try:
        return model.model_validate(document)
    except ValidationError:
        return None


def _rule_faults(document: Any) -> Iterator[str]:
    """Checks the rules on each part that is well-formed, so that one fault hides no other."""
    if not isinstance(document, dict) or not isinstance(document.get("jobs"), dict):
        return
    sound = {}
    for name, raw in document["jobs"].items():
        path = f"spec.jobs.{_shown(name)}"
        if not re.fullmatch(rules.JOB_NAME, name):
            yield f"{path}: {rules.JOB_NAME_HINT}{suggestion(name, [name.replace('-', '_')] if '-' in name else [])}"
        if not (job := _or_none(Job, raw)):
            continue
        if misshapen := list(_shape_faults(job.template, TEMPLATE_SHAPE, f"{path}.template")):
            yield from misshapen
            continue
        sound[name] = raw
        yield from _unknown(job.template or {}, TEMPLATE_SHAPE, f"{path}.template")
        yield from (f"{path}.{rule.field}: {rule.message}" for rule in rules.JOB_RULES if not rule.holds(job))
        yield from _launch_faults(job, path)
    if spec := _or_none(Spec, document | {"jobs": sound}):
        yield from _shape_faults(
            spec.coordinator and spec.coordinator.template, TEMPLATE_SHAPE, "spec.coordinator.template"
        )
        yield from (f"spec.{rule.field}: {rule.message}" for rule in rules.SPEC_RULES if not rule.holds(spec))


def _launch_faults(job: Job, path: str) -> Iterator[str]:
    """What Linux would refuse when the task's process is started."""
    container, inside = job.container, f"{path}.template"
    texts = [(f"{path}.command[{number}]", word) for number, word in enumerate(job.command or ())]
    texts += [(f"{path}.env.{_shown(name)}", f"{name}={value}") for name, value in (job.env or {}).items()]
    for field in ("command", "args"):
        texts += [(f"{inside}: {field}[{number}]", word) for number, word in enumerate(container.get(field) or ())]
    for variable in container.get("env") or ():
        name = variable.get("name") or ""
        texts.append((f"{inside}: the variable {_shown(name)}", f"{name}={variable.get('value') or ''}"))
        if not name or "=" in name:
            yield f"{inside}: a variable needs a name without `=`, got {_brief(name)}"
    for where, text in texts:
        if "\0" in text:
            yield f"{where}: cannot hold a NUL character"
        elif len(text.encode(errors="replace")) >= MAX_ARGUMENT_BYTES:
            yield f"{where}: Linux passes a program less than {MAX_ARGUMENT_BYTES >> 10} KiB in one piece; use a file"


def _shape_faults(value: Any, shape: Any, path: str, *, is_optional: bool = True) -> Iterator[str]:
    kind = shape if isinstance(shape, type) else type(shape)
    if value is None and is_optional:
        return
    if not isinstance(value, kind):
        expected = EXPECTED["string_type" if kind is str else f"{kind.__name__}_type"]
        yield f"{path}: expected {expected}, got {_brief(value)}"
    elif isinstance(value, list):
        for number, item in enumerate(value):
            yield from _shape_faults(item, shape[0], f"{path}[{number}]", is_optional=False)
    elif isinstance(value, dict):
        for key, inner in (dict.fromkeys(value, shape[str]) if str in shape else shape).items():
            yield from _shape_faults(value.get(key), inner, f"{path}.{_shown(key)}")


def _metadata_faults(metadata: Any) -> Iterator[str]:
    if not isinstance(metadata, dict):
        return
    yield from _unknown(metadata, METADATA_FIELDS, "metadata")
    name = metadata.get("name") or (metadata.get("generateName") and f"{metadata['generateName']}xxxxx")
    if not name:
        yield "metadata.name: is required"
    elif not isinstance(name, str) or not re.fullmatch(rules.CLUSTER_NAME, name):
        yield f"metadata.name: {rules.CLUSTER_NAME_HINT}"
    misshapen = list(_shape_faults(metadata, {"namespace": str, "labels": TEXTS, "annotations": TEXTS}, "metadata"))
    yield from misshapen or _label_faults(metadata)


def _label_faults(metadata: dict[str, Any]) -> Iterator[str]:
    for field in ("labels", "annotations"):
        for key, value in (metadata.get(field) or {}).items():
            path = f"metadata.{field}.{_shown(key)}"
            if not re.fullmatch(LABEL_KEY, key if field == "labels" else key.lower()):
                yield f"{path}: a key is {LABEL_HINT}, perhaps after a domain and a slash"
            elif field == "labels" and value and not re.fullmatch(LABEL, value):
                yield f"{path}: a label's value is {LABEL_HINT}, got {_brief(value)}"


def _unknown(mapping: dict[str, Any], known: Iterable[str], path: str) -> Iterator[str]:
    return (f"{path}.{_shown(key)}: unknown field{suggestion(key, known)}" for key in mapping if key not in known)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A "did you mean" to append to a message, or nothing if no choice is close to `word`."""
    by_lower = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower()[:100], by_lower, 1)
    return f"; did you mean {by_lower[near[0]]!r}?" if near else ""


def _describe(model: type[BaseModel], error: ErrorDetails, prefix: tuple[str, ...]) -> str:
    location, kind, value = error["loc"], error["type"], error["input"]
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{_shown(part)}" for part in (*prefix, *location))
    context = error.get("ctx", {})
    if kind == "extra_forbidden":
        message = f"unknown field{suggestion(str(location[-1]), _fields_at(model, location[:-1]))}"
    elif kind == "missing":
        message = "is required"
    elif kind == "literal_error":
        choices = re.findall("'(.*?)'", context["expected"])
        message = f"expected {context['expected']}, got {_brief(value)}{suggestion(str(value), choices)}"
    elif kind == "string_pattern_mismatch":
        message = f"expected {PATTERN_HINTS[context['pattern']]}, got {_brief(value)}"
    elif kind == "string_type" and re.search("Timeout$|Deadline$|Finished$", path):
        message = f"expected a duration with its unit, such as 10s, got {_brief(value)}"
    elif kind in EXPECTED:
        message = f"expected {EXPECTED[kind]}, got {_brief(value)}"
    else:
        message = (
            f"{error['msg'].replace('Input should', 'must').replace(' after validation', '')}, got {_brief(value)}"
        )
    return f"{path.removeprefix('.')}: {message}"


def _fields_at(model: Any, location: tuple[int | str, ...]) -> list[str]:
    for part in location:
        field = next((field for field in model.model_fields.values() if field.alias == part), None)
        # A part that names no field is a job's name.
        if field:
            candidates = (field.annotation, *get_args(field.annotation))
            model = next(each for each in candidates if hasattr(each, "model_fields"))
    return [field.alias for field in model.model_fields.values()]


def _shown(key: str) -> str:
    return key if key.isprintable() and 0 < len(key) <= 80 else _brief(key)


def _brief(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 60 else f"{text[:57]}..."

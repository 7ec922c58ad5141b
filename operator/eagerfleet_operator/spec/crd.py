"""The CustomResourceDefinition, generated from the model."""

from collections.abc import Iterable
from typing import Any

from eagerfleet_operator.spec import rules
from eagerfleet_operator.spec.model import GROUP, PLURAL, VERSION, Cluster
from eagerfleet_operator.spec.status import Status

Schema = dict[str, Any]

COLUMNS = [
    {"name": "Phase", "type": "string", "jsonPath": ".status.phase"},
    {"name": "Ready", "type": "string", "jsonPath": ".status.ready"},
    {"name": "Epoch", "type": "integer", "jsonPath": ".status.epoch"},
    {"name": "Step", "type": "integer", "jsonPath": ".status.progress.step"},
    {"name": "Step time", "type": "number", "jsonPath": ".status.progress.stepSeconds"},
    {"name": "Goodput", "type": "number", "jsonPath": ".status.progress.goodput"},
    {"name": "Lost", "type": "string", "jsonPath": ".status.progress.secondsLostByCause", "priority": 1},
    {"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
]
SCALE = {
    "specReplicasPath": ".spec.jobs.worker.replicas",
    "statusReplicasPath": ".status.jobs.worker.replicas",
    "labelSelectorPath": ".status.selector",
}


def definition() -> Schema:
    """The whole CustomResourceDefinition."""
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "additionalPrinterColumns": COLUMNS,
        "subresources": {"status": {}, "scale": SCALE},
        "schema": {"openAPIV3Schema": cluster_schema()},
    }
    names = {
        "kind": "Cluster",
        "listKind": "ClusterList",
        "plural": PLURAL,
        "singular": "cluster",
        "shortNames": ["efc"],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def cluster_schema() -> Schema:
    """The OpenAPI schema of a Cluster, with its CEL rules."""
    root = _structural(Cluster.model_json_schema())
    spec = root["properties"]["spec"]
    jobs = spec["properties"]["jobs"]
    spec["x-kubernetes-validations"] = _validations(rules.SPEC_RULES)
    jobs["additionalProperties"]["x-kubernetes-validations"] = _validations(rules.JOB_RULES)
    jobs["x-kubernetes-validations"] = [
        {"rule": f"self.all(name, name.matches('{rules.JOB_NAME}'))", "message": rules.JOB_NAME_HINT}
    ]
    status = _structural(Status.model_json_schema())
    status["properties"]["conditions"] |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    name_rule = {"rule": f"self.metadata.name.matches('{rules.CLUSTER_NAME}')", "message": rules.CLUSTER_NAME_HINT}
    header = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    return root | {
        "properties": header | {"spec": spec, "status": status},
        "required": ["spec"],
        "x-kubernetes-validations": [name_rule],
    }


def _validations(table: Iterable[rules.Rule[Any]]) -> list[Schema]:
    return [{"rule": rule.cel, "message": rule.message, "fieldPath": f".{rule.field}"} for rule in table if rule.cel]


def _structural(schema: Schema, definitions: Schema | None = None) -> Schema:
    """Pydantic's JSON schema as Kubernetes wants it: with no references, nulls or closed objects."""
    schema = {key: value for key, value in schema.items() if key != "title" and value is not None}
    definitions = definitions or schema.pop("$defs", {})
    if "anyOf" in schema:
        (inner,) = (option for option in schema.pop("anyOf") if option.get("type") != "null")
        return _structural(inner | schema, definitions)
    if "$ref" in schema:
        return _structural(definitions[schema.pop("$ref").rpartition("/")[2]] | schema, definitions)
    if "properties" in schema:
        schema["properties"] = {name: _structural(each, definitions) for name, each in schema["properties"].items()}
    if "items" in schema:
        schema["items"] = _structural(schema["items"], definitions)
    values = schema.pop("additionalProperties", False)
    if values is True:
        schema["x-kubernetes-preserve-unknown-fields"] = True
    elif values:
        schema["additionalProperties"] = _structural(values, definitions)
    return schema

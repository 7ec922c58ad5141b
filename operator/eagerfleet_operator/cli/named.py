"""A Cluster on Kubernetes, as the target of a command."""

import base64
import contextlib
from functools import cached_property
from typing import Any

from eagerfleet import Error
from eagerfleet.lowlevel.cluster import Endpoint, ask, find_endpoint
from eagerfleet.lowlevel.kube import Kube
from eagerfleet_operator.cli.target import Target
from eagerfleet_operator.report.summary import details
from eagerfleet_operator.spec.model import GROUP, PLURAL, VERSION
from eagerfleet_operator.spec.validation import check_scale, check_spec
from eagerfleet_operator.state.observed import Observed
from eagerfleet_operator.state.record import RECORD_KEY, Record, UnreadableRecordError, record_name, unpack
from eagerfleet_operator.state.view import membership_of
from eagerfleet_proto.control.membership import Membership
from eagerfleet_proto.stubs.control_pb2 import Request

# Before the stored status has to do.
LIVE_STATUS_SECONDS = 3.0


class NamedTarget(Target):
    """Goes through the API server where it can, which works even while the coordinator or the operator is down."""

    def __init__(self, name: str, namespace: str | None, context: str | None) -> None:
        self._kube = Kube(name, namespace, context)
        self._context = context
        self._closing = contextlib.ExitStack()

    @cached_property
    def endpoint(self) -> Endpoint:
        found = find_endpoint(self._kube.name, namespace=self._kube.namespace, kube_context=self._context)
        return self._closing.enter_context(contextlib.closing(found))

    def status(self) -> dict[str, Any]:
        name = self._kube.name
        unseen = {"name": name, "phase": "Pending", "epoch": 0, "jobs": {}, "failures": []}
        why = {"reason": "OperatorUnavailable", "message": "no operator has taken it up"}
        stored: dict[str, Any] = self._kube.cluster().get("status") or unseen | why
        if stored["epoch"] and stored["phase"] in ("Pending", "Ready", "Degraded"):
            try:
                return dict(ask(self.endpoint, Request(status={}), LIVE_STATUS_SECONDS))
            except Error as error:
                stored["message"] += f" (as last stored; {error})"
        try:
            return stored | details(Observed(self._record()))
        except Error:
            return stored | {"tasks": []}

    def membership(self) -> Membership:
        self._kube.cluster()
        return membership_of(self._record())

    def scale(self, job: str, replicas: int) -> None:
        kube = self._kube
        check_scale(check_spec(kube.cluster()["spec"]), job, replicas)
        change = {"spec": {"jobs": {job: {"replicas": replicas}}}}
        kube.call(kube.custom.patch_namespaced_custom_object, GROUP, VERSION, kube.namespace, PLURAL, kube.name, change)

    def close(self) -> None:
        self._closing.close()

    def _record(self) -> Record:
        kube = self._kube
        stored = kube.call(kube.core.read_namespaced_config_map, record_name(kube.name), kube.namespace)
        try:
            return unpack(base64.b64decode((stored.binary_data or {}).get(RECORD_KEY, "")))
        except UnreadableRecordError as error:
            raise Error(str(error)) from None

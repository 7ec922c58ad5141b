"""The Kubernetes API server, reached with the user's kubeconfig."""

import atexit
import contextlib
import json
import socket
import threading
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any, cast

import kubernetes
import urllib3

from eagerfleet._errors import Error, PermissionDeniedError
from eagerfleet_runtime.timing import Deadline

REQUEST_SECONDS = 15.0
EXIT_SECONDS = 0.5


class Kube:
    """A client of the API server, bound to one Cluster's name and namespace."""

    def __init__(self, name: str, namespace: str | None, context: str | None) -> None:
        self.name = name
        self.configuration = kubernetes.client.Configuration()
        self.configuration.retries = 0
        try:
            kubernetes.config.load_kube_config(context=context, client_configuration=self.configuration)
            contexts, current = kubernetes.config.list_kube_config_contexts()
            chosen = next((each for each in contexts if each["name"] == context), current)
            self.namespace: str = namespace or chosen["context"].get("namespace", "default")
        except kubernetes.config.ConfigException as error:
            try:
                if context:
                    raise
                kubernetes.config.load_incluster_config(self.configuration)
            except kubernetes.config.ConfigException:
                raise Error(f"cannot reach Kubernetes: {error}") from None
            with open("/var/run/secrets/kubernetes.io/serviceaccount/namespace") as own:
                self.namespace = namespace or own.read()
        client = kubernetes.client.ApiClient(self.configuration)
        self.core, self.custom = kubernetes.client.CoreV1Api(client), kubernetes.client.CustomObjectsApi(client)

    @contextlib.contextmanager
    def translating(self) -> Iterator[None]:
        """Turns the Kubernetes library's errors into Error, or PermissionDeniedError for a 403."""
        try:
            yield
        except kubernetes.client.ApiException as error:
            message = error.reason
            with contextlib.suppress(ValueError, TypeError, KeyError):
                message = json.loads(error.body)["message"]
            kind = PermissionDeniedError if error.status == HTTPStatus.FORBIDDEN else Error
            raise kind(f"in namespace {self.namespace}: {message}") from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Error(f"cannot reach the API server at {self.configuration.host}: {error}") from None

    def call(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Calls a method of the Kubernetes library with a timeout, and translates its errors."""
        with self.translating():
            return method(*arguments, _request_timeout=REQUEST_SECONDS, **options)

    def cluster(self) -> dict[str, Any]:
        """Reads the Cluster object, with its spec and status."""
        return dict(
            self.call(
                self.custom.get_namespaced_custom_object, "eagerfleet.dev", "v1", self.namespace, "clusters", self.name
            )
        )

    def pods(self, labels: str = "", fields: str = "") -> list[Any]:
        """Lists the Cluster's pods that also match these label and field selectors."""
        selector = ",".join(filter(None, [f"eagerfleet.dev/cluster={self.name}", labels]))
        return list(
            self.call(
                self.core.list_namespaced_pod, self.namespace, label_selector=selector, field_selector=fields
            ).items
        )

    def port_forward(self, pod: str, port: int) -> socket.socket:
        """Opens a stream to a port of a pod."""
        # The library patches the client that it streams with, so each stream needs its own.
        with kubernetes.client.ApiClient(self.configuration) as client:
            connect = kubernetes.client.CoreV1Api(client).connect_get_namespaced_pod_portforward
            try:
                stream = kubernetes.stream.portforward(connect, pod, self.namespace, ports=str(port))
            except Exception as error:  # Its type depends on the library's version.
                if _handshake_status(error) == HTTPStatus.FORBIDDEN:
                    raise PermissionDeniedError(
                        f"in namespace {self.namespace}: port-forwarding to the pod {pod} is forbidden: "
                        "you need `get` and `create` on pods/portforward"
                    ) from None
                raise Error(f"cannot port-forward to the pod {pod}: {error}") from None
        return cast(socket.socket, stream.socket(port))


@atexit.register
def _outwait_streams() -> None:
    """The library closes each stream in a daemon thread, and OpenSSL must not be torn down under that."""
    deadline = Deadline(EXIT_SECONDS)
    for thread in threading.enumerate():
        if thread.name.startswith("Kubernetes port forward proxy"):
            thread.join(deadline.left)


def _handshake_status(error: BaseException | None) -> int | None:
    """The HTTP status of a refused WebSocket handshake. The library reports 0, and leaves it in the error's chain."""
    while error is not None and not hasattr(error, "status_code"):
        error = error.__context__
    return getattr(error, "status_code", None)

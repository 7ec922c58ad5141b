"""Reaches a Cluster's pods from outside Kubernetes' network, by port-forwarding with the user's kubeconfig."""

import base64
import contextlib
import json
import socket
import threading
from collections.abc import Callable, Iterator
from typing import Any

import kubernetes
import urllib3

from eagerfleet._errors import Error
from eagerfleet_proto import rpc
from eagerfleet_proto.control import ports

REQUEST_SECONDS = 15.0
MAX_ROUTES = 4096 + 1
MAX_CONNECTIONS = 1024


class Kube:
    """One namespace of the API server, for one Cluster."""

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
        try:
            yield
        except kubernetes.client.ApiException as error:
            message = error.reason
            with contextlib.suppress(ValueError, TypeError, KeyError):
                message = json.loads(error.body)["message"]
            raise Error(f"in namespace {self.namespace}: {message}") from None
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Error(f"cannot reach the API server at {self.configuration.host}: {error}") from None

    def call(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        with self.translating():
            return method(*arguments, _request_timeout=REQUEST_SECONDS, **options)

    def cluster(self) -> dict[str, Any]:
        return dict(
            self.call(
                self.custom.get_namespaced_custom_object, "eagerfleet.dev", "v1", self.namespace, "clusters", self.name
            )
        )

    def pods(self, labels: str = "", fields: str = "") -> list[Any]:
        selector = ",".join(filter(None, [f"eagerfleet.dev/cluster={self.name}", labels]))
        return list(
            self.call(
                self.core.list_namespaced_pod, self.namespace, label_selector=selector, field_selector=fields
            ).items
        )


class Tunnel:
    def __init__(self, name: str, namespace: str | None, context: str | None) -> None:
        self._kube = kube = Kube(name, namespace, context)
        kube.cluster()
        secret = kube.call(kube.core.read_namespaced_secret, f"{name}-token", kube.namespace)
        self.token = base64.b64decode(secret.data["token"]).decode()
        self.coordinator = f"{name}-coordinator:{ports.COORDINATOR}"
        self._lock = threading.Lock()
        self._listeners: dict[str, socket.socket] = {}
        self._connections: set[socket.socket] = set()
        self._is_closed = False

    def route(self, address: str) -> str:
        """A loopback address that leads there."""
        with self._lock:
            if self._is_closed:
                return address
            if address not in self._listeners:
                if len(self._listeners) >= MAX_ROUTES:
                    _hang_up(self._listeners.pop(next(each for each in self._listeners if each != self.coordinator)))
                listener = self._listeners[address] = socket.create_server(("127.0.0.1", 0))
                threading.Thread(target=self._accept, args=(listener, address), daemon=True).start()
            return f"127.0.0.1:{self._listeners[address].getsockname()[1]}"

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for each in (*self._listeners.values(), *self._connections):
                _hang_up(each)

    def _accept(self, listener: socket.socket, address: str) -> None:
        with listener, contextlib.suppress(OSError):
            while True:
                near, _ = listener.accept()
                with self._lock:
                    if self._is_closed or len(self._connections) >= MAX_CONNECTIONS:
                        near.close()
                        continue
                    self._connections.add(near)
                threading.Thread(target=self._forward, args=(near, address), daemon=True).start()

    def _forward(self, near: socket.socket, address: str) -> None:
        """Any failure shows as a closed connection, which the caller redials."""
        try:
            with near, contextlib.suppress(Error, OSError), contextlib.closing(self._open(address)) as far:
                near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                back = threading.Thread(target=_copy, args=(far, near), daemon=True)
                back.start()
                _copy(near, far)
                back.join(REQUEST_SECONDS)
        finally:
            with self._lock:
                self._connections.discard(near)

    def _open(self, address: str) -> Any:
        kube, (host, port) = self._kube, rpc.split_address(address)
        if address == self.coordinator:
            pods = kube.pods("eagerfleet.dev/role=coordinator", "status.phase=Running")
        else:
            pods = kube.pods(fields=f"status.podIP={host},status.phase=Running")
        if not pods:
            raise Error(f"no pod is at {address}")
        pod = max(pods, key=lambda each: (not each.metadata.deletion_timestamp, each.metadata.creation_timestamp))
        # The library patches the client that it streams with, so each stream needs its own.
        with kubernetes.client.ApiClient(kube.configuration) as client, kube.translating():
            connect = kubernetes.client.CoreV1Api(client).connect_get_namespaced_pod_portforward
            return kubernetes.stream.portforward(connect, pod.metadata.name, kube.namespace, ports=str(port)).socket(
                port
            )


def _copy(source: socket.socket, sink: socket.socket) -> None:
    """Reads to the end even if nobody listens: the library's own thread prints a traceback if its write fails."""
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            with contextlib.suppress(OSError):
                sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _hang_up(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)

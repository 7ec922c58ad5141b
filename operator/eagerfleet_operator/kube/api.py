"""Calls to the API server, as plain JSON. Credentials come from the Kubernetes client library."""

import json
import ssl
from collections.abc import Mapping
from typing import Any

import aiohttp
import kubernetes

from eagerfleet_operator.control.backend import BackendError
from eagerfleet_operator.control.metrics import API_WRITES

Object = dict[str, Any]

TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=3, sock_read=10)
MAX_CONNECTIONS = 64
MAX_MESSAGE_LENGTH = 600


class ApiError(BackendError):
    def __init__(self, status: int, message: str) -> None:
        reason = (
            "QuotaExceeded"
            if "quota" in message and status == 403
            else "Refused"
            if 400 <= status < 500
            else "ApiUnavailable"
        )
        super().__init__(reason, message[:MAX_MESSAGE_LENGTH])
        # Zero if there was no answer.
        self.status = status


def path_of(api_version: str, plural: str, namespace: str | None, name: str = "") -> str:
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    return "/".join(filter(None, [root, namespace and f"namespaces/{namespace}", plural, name]))


def load_configuration() -> Any:
    configuration = kubernetes.client.Configuration()
    try:
        kubernetes.config.load_incluster_config(configuration)
    except kubernetes.config.ConfigException:
        kubernetes.config.load_kube_config(client_configuration=configuration)
    return configuration


class Api:
    def __init__(self, configuration: Any) -> None:
        self._configuration = configuration
        context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
        # As lenient as kubectl: many clusters' own authorities lack extensions that Python 3.13 asks for.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not configuration.verify_ssl:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if configuration.cert_file:
            context.load_cert_chain(configuration.cert_file, configuration.key_file)
        connector = aiohttp.TCPConnector(ssl=context, limit=MAX_CONNECTIONS)
        self._session = aiohttp.ClientSession(connector=connector, timeout=TIMEOUT)

    async def close(self) -> None:
        await self._session.close()

    async def get(self, path: str, **query: str) -> Object | None:
        try:
            return await self._call("GET", path, query=query)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def list(self, path: str, **query: str) -> Object:
        return await self._call("GET", path, query=query)

    async def create(self, path: str, body: Object, **query: str) -> Object:
        return await self._call("POST", path, body, query)

    async def replace(self, path: str, body: Object) -> Object:
        return await self._call("PUT", path, body)

    async def merge(self, path: str, changes: Object) -> Object:
        return await self._call("PATCH", path, changes, content_type="application/merge-patch+json")

    async def put_field(self, path: str, uid: str, field: str, value: Any) -> Object:
        """Sets one field whole, on the object with that UID and no other of its name."""
        steps = [{"op": "test", "path": "/metadata/uid", "value": uid}, {"op": "add", "path": field, "value": value}]
        return await self._call("PATCH", path, steps, content_type="application/json-patch+json")

    async def delete(self, path: str, uid: str, **options: Any) -> None:
        """Succeeds also if the object with that UID has gone already."""
        try:
            await self._call("DELETE", path, {"preconditions": {"uid": uid}, **options})
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    async def _call(
        self,
        method: str,
        path: str,
        body: Any = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Object:
        if method != "GET":
            API_WRITES.labels(method, path.partition("/namespaces/")[2].split("/")[1]).inc()
        # Read for each call, since the library renews tokens when asked.
        headers = {each["key"]: each["value"] for each in self._configuration.auth_settings().values()}
        data = None if body is None else json.dumps(body)
        try:
            async with self._session.request(
                method,
                self._configuration.host + path,
                params=query,
                data=data,
                headers=headers | {"Content-Type": content_type},
            ) as response:
                text = await response.text()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ApiError(0, f"the API server cannot be reached: {error or type(error).__name__}") from None
        is_json = response.content_type == "application/json"
        if not response.ok or not is_json:
            raise ApiError(response.status, str(json.loads(text).get("message", text)) if is_json else text.strip())
        return dict(json.loads(text))

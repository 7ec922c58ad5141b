"""Calls to the API server, as plain JSON. Paging, throttling and the meaning of errors are handled here alone."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator, Mapping
from typing import Any

import aiohttp
import kubernetes

from eagerfleet_operator.control.backend import BackendError
from eagerfleet_operator.control.metrics import API_WRITES
from eagerfleet_operator.state.reasons import Reason

Object = dict[str, Any]

TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=3, sock_read=10)
# The API server gives admission webhooks up to 30 s, and goes on without one that fails open.
WRITE_TIMEOUT = aiohttp.ClientTimeout(total=60, sock_connect=3, sock_read=35)
# Each takes a third of a MiB. New pods can be held up by admission webhooks, so they may not have them all.
MAX_CONNECTIONS, MAX_NEW_PODS = 24, 16
MAX_MESSAGE_LENGTH = 600
PAGE_SIZE = 100
MAX_THROTTLED_TRIES = 4
MAX_RETRY_AFTER_SECONDS = 8


class ApiError(BackendError):
    """A call that failed, in whatever way."""

    def __init__(self, status: int, message: str, retry_after: float = 0) -> None:
        super().__init__(_reason_for(status, message), message[:MAX_MESSAGE_LENGTH])
        # Zero if there was no usable answer.
        self.status = status
        self.retry_after = retry_after

    @property
    def is_unknown_kind(self) -> bool:
        """Whether the API server has no such kind of object at all. It then names none."""
        return self.status == 404 and '"' not in self.cause.message


def _reason_for(status: int, message: str) -> Reason:
    if status == 403 and "quota" in message:
        return Reason.QUOTA_EXCEEDED
    # These say nothing about the request itself: our token has expired, or the server is slow or busy.
    is_passing = status in (401, 408, 410, 429)
    return Reason.REFUSED if 400 <= status < 500 and not is_passing else Reason.API_UNAVAILABLE


def path_of(api_version: str, plural: str, namespace: str | None, name: str = "") -> str:
    """The path of an object, or without `name` of its collection. A namespace of None stands for all."""
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    return "/".join(filter(None, [root, namespace and f"namespaces/{namespace}", plural, name]))


def load_configuration() -> Any:
    """The pod's service account, or else the current kubeconfig."""
    configuration = kubernetes.client.Configuration()
    try:
        kubernetes.config.load_incluster_config(configuration)
    except kubernetes.config.ConfigException:
        kubernetes.config.load_kube_config(client_configuration=configuration)
    return configuration


class Api:
    """A pool of connections to the API server. Every method raises `ApiError` and nothing else."""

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
        self._pod_turns = asyncio.Semaphore(MAX_NEW_PODS)

    async def close(self) -> None:
        """Closes the connections."""
        await self._session.close()

    async def read(self, path: str) -> Object:
        """An object that has to exist."""
        return await self._call("GET", path)

    async def get(self, path: str, **query: str) -> Object | None:
        """The object, or None if there is none."""
        try:
            return await self._call("GET", path, query=query)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def list(self, path: str, **query: str) -> Object:
        """A whole collection as of one moment, fetched page by page."""
        pages = [page async for page in self.pages(path, **query)]
        return pages[0] | {"items": [each for page in pages for each in page["items"]]}

    async def pages(self, path: str, **query: str) -> AsyncIterator[Object]:
        """The same, for a collection that should not be in memory all at once."""
        query = {"limit": str(PAGE_SIZE)} | query
        yield (page := await self._call("GET", path, query=query))
        while token := page["metadata"].get("continue"):
            # The token names the version, and may not stand beside another.
            yield (page := await self._call("GET", path, query=query | {"continue": token, "resourceVersion": ""}))

    async def create(self, path: str, body: Object, **query: str) -> Object:
        """Creates an object in the collection at `path`."""
        return await self._call("POST", path, body, query)

    async def create_pod(self, path: str, body: Object, **query: str) -> Object:
        """The same, but only a few at a time."""
        try:
            await asyncio.wait_for(self._pod_turns.acquire(), WRITE_TIMEOUT.total)
        except TimeoutError:
            raise ApiError(0, f"the API server is slow to admit the {MAX_NEW_PODS} pods before this one") from None
        try:
            return await self.create(path, body, **query)
        finally:
            self._pod_turns.release()

    async def replace(self, path: str, body: Object) -> Object:
        """Replaces an object. If `body` has a resourceVersion, only that version."""
        return await self._call("PUT", path, body)

    async def merge(self, path: str, changes: Object) -> Object:
        """Applies a JSON merge patch."""
        return await self._call("PATCH", path, changes, content_type="application/merge-patch+json")

    async def put_field(self, path: str, uid: str, field: str, value: Any) -> Object:
        """Sets one field whole, on the object with that UID and no other of its name."""
        steps = [{"op": "test", "path": "/metadata/uid", "value": uid}, {"op": "add", "path": field, "value": value}]
        return await self._call("PATCH", path, steps, content_type="application/json-patch+json")

    async def delete(self, path: str, uid: str, **options: Any) -> Object | None:
        """Deletes the object with that UID, and returns the answer. None if it has gone already."""
        try:
            return await self._call("DELETE", path, {"preconditions": {"uid": uid}, **options})
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return None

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
        for _ in range(MAX_THROTTLED_TRIES - 1):
            try:
                return await self._send(method, path, body, query, content_type)
            except ApiError as error:
                # A throttled request was not carried out, so it is safe to send again.
                if error.status != 429:
                    raise
                await asyncio.sleep(min(error.retry_after, MAX_RETRY_AFTER_SECONDS))
        return await self._send(method, path, body, query, content_type)

    async def _send(
        self, method: str, path: str, body: Any, query: Mapping[str, str] | None, content_type: str
    ) -> Object:
        url, headers = self._configuration.host + path, self._credentials() | {"Content-Type": content_type}
        data = None if body is None else json.dumps(body)
        timeout = TIMEOUT if method == "GET" else WRITE_TIMEOUT
        try:
            call = self._session.request(method, url, params=query, data=data, headers=headers, timeout=timeout)
            async with call as response:
                text = await response.text(errors="replace")
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(0, f"the API server cannot be reached: {str(error) or type(error).__name__}") from None
        return _read_answer(response, text)

    def _credentials(self) -> dict[str, str]:
        # Read for each call, since the library renews tokens when asked. That can run a plugin, and fail in any way.
        try:
            return {each["key"]: each["value"] for each in self._configuration.auth_settings().values()}
        except Exception as error:
            raise ApiError(0, f"cannot renew the credentials for the API server: {error!r}") from None


def _read_answer(response: aiohttp.ClientResponse, text: str) -> Object:
    try:
        answer = json.loads(text)
    except ValueError:
        answer = None
    if response.ok and isinstance(answer, dict):
        return answer
    if response.ok:
        raise ApiError(0, f"the API server's answer is no JSON object: {text.strip()}")
    wait = response.headers.get("Retry-After", "")
    message = answer.get("message", text) if isinstance(answer, dict) else text.strip()
    raise ApiError(response.status, str(message), retry_after=int(wait) if wait.isdecimal() else 1)

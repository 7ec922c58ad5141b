"""Stands between the code under test and the real API server, and delays, drops or refuses chosen calls."""

import asyncio
import contextlib
import json
import re
import ssl
import threading
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from eagerfleet_operator.kube.api import load_configuration


@dataclass
class Fault:
    """What happens to the calls whose "METHOD PATH?QUERY" matches `pattern`, until it is lifted."""

    pattern: str
    # An answer in place of the API server's, as the arguments of `web.Response`.
    answer: dict | None = None
    # The connection is cut before the call reaches the API server, or after it has been carried out.
    drops: str = ""
    # Otherwise the API server's answer is held back.
    times: float = float("inf")
    hits: int = 0
    lifted: threading.Event = field(default_factory=threading.Event)

    def lift(self):
        self.lifted.set()


class Proxy:
    def __init__(self):
        self.calls, self._faults = [], []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self._run(self._start())

    def close(self):
        for fault in self._faults:
            fault.lift()
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def fault(self, pattern, **what):
        self._faults.append(Fault(pattern, **what))
        return self._faults[-1]

    def refuse(self, pattern, status, message, headers=None, **what):
        body = json.dumps({"kind": "Status", "code": status, "message": message})
        answer = {"status": status, "text": body, "content_type": "application/json", "headers": headers}
        return self.fault(pattern, answer=answer, **what)

    def kubeconfig(self):
        return {
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": self.url}}],
            "users": [{"name": "proxy", "user": {"token": "unused"}}],
        }

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(60)

    async def _start(self):
        self._upstream = upstream = load_configuration()
        context = ssl.create_default_context(cafile=upstream.ssl_ca_cert)
        context.load_cert_chain(upstream.cert_file, upstream.key_file)
        connector = aiohttp.TCPConnector(ssl=context, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    def _fault_for(self, call):
        for fault in self._faults:
            if not fault.lifted.is_set() and fault.hits < fault.times and re.search(fault.pattern, call):
                return fault
        return None

    async def _handle(self, request):
        call = f"{request.method} {request.path_qs}"
        self.calls.append(call)
        fault, body = self._fault_for(call), await request.read()
        if fault and (fault.answer or fault.drops == "call"):
            fault.hits += 1
            return web.Response(**fault.answer) if fault.answer else _hang_up(request)
        headers = {"Content-Type": request.content_type} if body else {}
        url = self._upstream.host + request.path_qs
        async with self._session.request(request.method, url, data=body or None, headers=headers) as answer:
            if fault:
                fault.hits += 1
                if fault.drops == "answer":
                    return _hang_up(request)
                await asyncio.to_thread(fault.lifted.wait)
            response = web.StreamResponse(status=answer.status, headers={"Content-Type": answer.content_type})
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
            return response


def _hang_up(request):
    request.transport.abort()
    return web.Response()

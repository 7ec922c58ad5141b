"""The engine's figures. They are plain numbers until someone asks, so that a request pays almost nothing for them."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

from eagerfleet_proto.status import Code

PREFIX = "eagerfleet_engine_"
BUCKETS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)


class Metrics:
    """Counts of ops, functions and requests, and a histogram of the requests' times."""

    def __init__(self) -> None:
        self.ops = 0
        self.functions = 0
        self._requests: Counter[tuple[str, Code]] = Counter()
        self._buckets: dict[str, list[int]] = defaultdict(lambda: [0] * (len(BUCKETS) + 1))
        self._seconds: dict[str, float] = defaultdict(float)

    def observe(self, method: str, code: Code, seconds: float) -> None:
        """Counts one answered request."""
        self._requests[method, code] += 1
        self._buckets[method][bisect_left(BUCKETS, seconds)] += 1
        self._seconds[method] += seconds

    def render(self, gauges: Mapping[str, tuple[str, int]]) -> str:
        """Prometheus's text, with these gauges: by name, what each counts and its value."""
        from prometheus_client import generate_latest

        registry: Any = SimpleNamespace(collect=lambda: self._families(gauges))
        return generate_latest(registry).decode()

    def _families(self, gauges: Mapping[str, tuple[str, int]]) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

        yield CounterMetricFamily(PREFIX + "ops", "Single ops, and the nodes of each function that ran", self.ops)
        yield CounterMetricFamily(PREFIX + "function_calls", "Calls of functions and their parts", self.functions)
        requests = CounterMetricFamily(PREFIX + "requests", "Requests answered", labels=["method", "code"])
        for (method, code), count in list(self._requests.items()):
            requests.add_metric([method, code.name], count)
        yield requests
        times = HistogramMetricFamily(PREFIX + "request_seconds", "Time to answer a request", labels=["method"])
        for method, counts in list(self._buckets.items()):
            buckets = zip([*map(str, BUCKETS), "+Inf"], accumulate(counts), strict=True)
            times.add_metric([method], list(buckets), self._seconds[method])
        yield times
        for name, (description, value) in gauges.items():
            yield GaugeMetricFamily(PREFIX + name, description, value)

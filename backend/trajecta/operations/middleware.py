"""Request durations for Prometheus. Labels are operation ids, because paths contain patient ids."""

import time

from prometheus_client import CollectorRegistry, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class RequestMetricsMiddleware:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self.app = app
        self.histogram = Histogram(
            "trajecta_request_seconds", "Time until an answer starts", ["operation", "status"], registry=registry
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def send_timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                operation = getattr(scope.get("route"), "name", "none")
                self.histogram.labels(operation, message["status"]).observe(time.perf_counter() - start)
            await send(message)

        await self.app(scope, receive, send_timed)

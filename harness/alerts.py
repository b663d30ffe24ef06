"""Receivers of alerts on loopback."""

import contextlib
import email
import email.policy
import itertools
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from standardwebhooks import Webhook

from harness.hl7 import build_message, build_obr, build_obx, build_pid

_RECURRENCE_PSA = {"20240301": "0.3", "20240601": "0.5"}


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.requests.append((dict(self.headers), body))
        status = self.server.get_status(body)
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Location", "/redirected")
            self.end_headers()

    def log_message(self, *_):
        pass


class WebhookReceiver(ThreadingHTTPServer):
    def __init__(self, tls_context):
        super().__init__(("127.0.0.1", 0), _WebhookHandler)
        if tls_context:
            self.socket = tls_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls_context else 'http'}://127.0.0.1:{self.server_port}/alerts"
        self.requests, self.get_status = [], lambda _: 204

    def verify_payloads(self, secret):
        return [Webhook(secret).verify(body, headers)["data"] for headers, body in self.requests]


@contextlib.contextmanager
def run_webhook_receiver(tls_context=None):
    with WebhookReceiver(tls_context) as receiver:
        threading.Thread(target=receiver.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield receiver
        finally:
            receiver.shutdown()


@contextlib.contextmanager
def run_mail_server(port, **options):
    """Yield the list of received messages. `options` are for aiosmtpd's Controller."""
    messages = []

    class Handler:
        async def handle_DATA(self, _server, _session, envelope):
            messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    controller = Controller(Handler(), hostname="127.0.0.1", port=port, server_hostname="localhost", **options)
    controller.start()
    try:
        yield messages
    finally:
        controller.stop()


def add_subscription(admin, owner, address, centres=(), **options):
    """Add a destination as `admin`, subscribe `owner` to it, and return the destination."""
    body = {"name": address, "kind": "webhook" if "://" in address else "email", "address": address, "centres": centres}
    destination = admin.post("/subscriptions/destinations", json=body).raise_for_status().json()
    owner.post("/subscriptions", json={"destination_id": destination["id"], **options}).raise_for_status()
    return destination


def build_recurrence_message(patient_id):
    """An HL7 message with two PSA results that confirm a recurrence, for a man who had surgery before 2024."""
    results = [(build_obr(f"{patient_id}-{date}", date), build_obx(value)) for date, value in _RECURRENCE_PSA.items()]
    return build_message(build_pid(patient_id), *itertools.chain.from_iterable(results))

"""A small record system on loopback: a FHIR server with paging, in front of the provider of harness/oidc.py."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx

from harness.oidc import CLIENT_ID, CLIENT_SECRET
from harness.service import TLS_CONTEXT

PAGE_SIZE = 2


class RecordSystem(ThreadingHTTPServer):
    """Its token endpoint forwards to the provider's, and adds the launch context, which the provider lacks."""

    def __init__(self, provider):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.provider, self.url = provider, f"http://127.0.0.1:{self.server_port}"
        self.fhir_url = f"{self.url}/fhir"
        self.registration = {"fhir_url": self.fhir_url, "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
        self.registration["authorization_urls"] = [provider.issuer, f"{self.url}/token"]
        self.configuration = httpx.get(f"{provider.issuer}/.well-known/openid-configuration", verify=TLS_CONTEXT).json()
        self.configuration["token_endpoint"] = f"{self.url}/token"
        self.patient, self.observations, self.access_token = None, [], None
        self.overrides = {}  # by path and query: a status, a body and headers
        self.requested_paths, self.token_fields = [], {}

    def build_page(self, offset):
        has_next = offset + PAGE_SIZE < len(self.observations)
        links = [{"relation": "next", "url": f"{self.fhir_url}?offset={offset + PAGE_SIZE}"}] * has_next
        entries = [{"resource": resource} for resource in self.observations[offset : offset + PAGE_SIZE]]
        return {"resourceType": "Bundle", "type": "searchset", "link": links, "entry": entries}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _send_json(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_POST(self):
        system, content = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type")}
        response = httpx.post(f"{system.provider.issuer}/token", content=content, headers=headers, verify=TLS_CONTEXT)
        system.access_token = response.json().get("access_token")
        context = {"patient": (system.patient or {}).get("id")}
        self._send_json(response.status_code, response.json() | context | system.token_fields)

    def do_GET(self):
        system, url = self.server, urlsplit(self.path)
        system.requested_paths.append(self.path)
        query = dict(parse_qsl(url.query))
        if self.path in system.overrides:
            self._send_json(*system.overrides[self.path])
        elif url.path == "/fhir/.well-known/smart-configuration":
            self._send_json(200, system.configuration)
        elif self.headers["Authorization"] != f"Bearer {system.access_token}":
            self._send_json(401, {})
        elif url.path == f"/fhir/Patient/{system.patient['id']}":
            self._send_json(200, system.patient)
        elif "offset" in query or (url.path, query.get("patient")) == ("/fhir/Observation", system.patient["id"]):
            self._send_json(200, system.build_page(int(query.get("offset", 0))))
        else:
            self._send_json(404, {})


@contextlib.contextmanager
def run_record_system(provider):
    with RecordSystem(provider) as system:
        threading.Thread(target=system.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield system
        finally:
            system.shutdown()

"""Runs `oidc-provider`, an OpenID-certified provider, on loopback. Its sign-in page accepts any password."""

import contextlib
import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import httpx
from filelock import FileLock

from harness.service import TLS_CONTEXT, find_free_port, is_responding, wait_until

DIRECTORY = Path(__file__).with_name("oidc-provider")
CLIENT_ID, CLIENT_SECRET = "trajecta", "a secret: only for tests"
CLAIM_NAMES = ("preferred_username", "roles", "centres", "programmes", "groups")


@dataclass(frozen=True)
class Provider:
    port: int

    @property
    def issuer(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def settings(self):
        """The fields of Settings that select this provider."""
        return {"oidc_issuer": self.issuer, "oidc_client_id": CLIENT_ID, "oidc_client_secret": CLIENT_SECRET}

    def set_account(self, subject, **claims):
        account = {"sub": subject, **claims}
        httpx.post(f"{self.issuer}/test/accounts", json=account, verify=TLS_CONTEXT).raise_for_status()

    def rotate_keys(self):
        """Replace the signing key, and withdraw the previous one."""
        httpx.post(f"{self.issuer}/test/keys", verify=TLS_CONTEXT).raise_for_status()

    def authorize_user(self, authorization_url, subject):
        """Sign in and consent without a browser. Return the URL to which the provider redirects."""
        url = httpx.URL(authorization_url)
        with httpx.Client(verify=TLS_CONTEXT) as client:
            while str(url).startswith(f"{self.issuer}/"):
                response = client.get(url)
                if not response.is_redirect:
                    prompt = re.search(r'name="prompt" value="(\w+)"', response.raise_for_status().text)[1]
                    response = client.post(url, data={"prompt": prompt, "login": subject, "password": "any"})
                url = url.join(response.headers["Location"])
        return str(url)


def sign_in_at_provider(page, subject):
    """Complete the provider's sign-in and consent pages in a Playwright page."""
    page.locator("[name=login]").fill(subject)
    page.locator("[name=password]").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()


def _install_packages():
    with FileLock(DIRECTORY / ".install.lock"):
        if not (DIRECTORY / "node_modules" / "oidc-provider").exists():
            subprocess.run(["npm", "ci", "--silent", "--no-audit", "--no-fund"], cwd=DIRECTORY, check=True)


@contextlib.contextmanager
def run_provider(*service_urls, redirect_paths=("/api/v1/sign-in/oidc/callback",), claim_names=CLAIM_NAMES, port=None):
    """Yield a Provider with one client, which may be at any of `service_urls`. The scope `profile` has all claims."""
    _install_packages()
    client = {
        "client_id": CLIENT_ID,
        "client_secret": CLIENT_SECRET,
        "redirect_uris": [url + path for url in service_urls for path in redirect_paths],
        "post_logout_redirect_uris": [f"{url}/" for url in service_urls],
    }
    port = port or find_free_port()
    command = ["node", DIRECTORY / "server.js", json.dumps({"port": port, "client": client, "claimNames": claim_names})]
    provider = Provider(port)
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:

        def is_up():
            assert process.poll() is None, "the OpenID provider exited"
            return is_responding(f"{provider.issuer}/jwks")

        wait_until(is_up, 30)
        yield provider

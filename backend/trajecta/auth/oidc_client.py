"""An OpenID Connect client: the authorization code flow with PKCE. It uses no database and no web framework."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from cachetools import TTLCache
lazy import httpx2
lazy from authlib.common.errors import AuthlibBaseError
lazy from authlib.common.urls import add_params_to_uri
lazy from authlib.integrations.httpx_client import AsyncOAuth2Client
lazy from authlib.oidc.core import CodeIDToken
lazy from joserfc import jwt
lazy from joserfc.errors import JoseError
lazy from joserfc.jwk import KeySet
lazy from joserfc.jws import JWSRegistry

from trajecta.core.errors import AuthenticationError
from trajecta.core.settings import is_secure_url

TIMEOUT_SECONDS = 10
MAX_JSON_BYTES = 1_000_000
CLOCK_SKEW_SECONDS = 60
METADATA_TTL_SECONDS = 300
# Asymmetric only: "none" has no signature, and HS256 would make the client secret a signing key.
SIGNING_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)] + ["Ed25519"]
REQUIRED_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")
_ACCEPT_JSON = {"Accept": "application/json"}

type Json = Mapping[str, Any]
type FailureCode = Literal["unavailable", "expired", "denied", "invalid", "unmapped", "disabled", "unregistered"]

_metadata_cache: TTLCache[str, Json] = TTLCache(100, METADATA_TTL_SECONDS)


class SingleSignOnError(AuthenticationError):
    """`code` selects the text on the sign-in page. The message is for the log, so it holds no token or claim value."""

    def __init__(self, code: FailureCode, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class PendingSignIn:
    """The values that the browser holds between the authorization request and its response."""

    next_url: str
    max_age_seconds: int | None = None  # of the user's authentication at the provider
    fhir_url: str = ""  # of a SMART launch
    state: str = field(default_factory=secrets.token_urlsafe)
    nonce: str = field(default_factory=secrets.token_urlsafe)
    code_verifier: str = field(default_factory=lambda: secrets.token_urlsafe(48), repr=False)


@dataclass(frozen=True)
class Identity:
    claims: Json  # of the verified ID token, over those of UserInfo
    token_response: Json = field(repr=False)  # includes access_token, and any launch context
    sign_out_url: str | None = field(repr=False)


@contextlib.contextmanager
def convert_errors(step: str) -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, TimeoutError) as error:
        raise SingleSignOnError("unavailable", f"{step}: {type(error).__name__}") from None
    except (AuthlibBaseError, JoseError) as error:
        raise SingleSignOnError("invalid", f"{step}: {error.error} {getattr(error, 'claim', '')}".strip()) from None
    except (KeyError, TypeError, ValueError, RecursionError, httpx2.InvalidURL) as error:
        raise SingleSignOnError("invalid", f"{step}: malformed response ({type(error).__name__})") from None


async def _read_content(response: httpx2.Response, max_bytes: int) -> bytes:
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        if len(content) > max_bytes:
            raise ValueError(f"the response is larger than {max_bytes} bytes")
    return bytes(content)


async def fetch_content(url: str, headers: Mapping[str, str], max_bytes: int) -> bytes:
    """Return the body at `url`. Redirects are not followed. The caller limits the total time."""
    async with httpx2.AsyncClient(timeout=None) as client, client.stream("GET", url, headers=headers) as response:
        return await _read_content(response.raise_for_status(), max_bytes)


async def fetch_json(url: str, access_token: str | None = None) -> Json:
    headers = _ACCEPT_JSON | ({"Authorization": f"Bearer {access_token}"} if access_token else {})
    async with asyncio.timeout(TIMEOUT_SECONDS):
        return dict(json.loads(await fetch_content(url, headers, MAX_JSON_BYTES)))


async def discover_metadata(issuer: str) -> Json:
    """Return the provider's configuration (OpenID Connect Discovery, section 4)."""
    if metadata := _metadata_cache.get(issuer):
        return metadata
    with convert_errors("discovery"):
        metadata = await fetch_json(f"{issuer.removesuffix('/')}/.well-known/openid-configuration")
        if metadata["issuer"] != issuer:
            raise SingleSignOnError("invalid", f"discovery: the issuer is {metadata['issuer']!r}, not {issuer!r}")
        for name in (*REQUIRED_ENDPOINTS, *filter(metadata.get, ("userinfo_endpoint", "end_session_endpoint"))):
            if not is_secure_url(str(metadata.get(name))):
                raise SingleSignOnError("invalid", f"discovery: {name} is missing or does not use https")
    _metadata_cache[issuer] = metadata
    return metadata


@dataclass(frozen=True)
class OidcClient:
    metadata: Json  # from discover_metadata, or any other source with the same fields
    client_id: str
    client_secret: str | None = field(repr=False)  # None for a public client
    scope: str
    redirect_uri: str
    post_logout_redirect_uri: str

    def _create_session(self) -> AsyncOAuth2Client:
        supported = self.metadata.get("token_endpoint_auth_methods_supported", ["client_secret_basic"])
        method = "client_secret_basic" if "client_secret_basic" in supported else "client_secret_post"
        return AsyncOAuth2Client(
            self.client_id,
            self.client_secret,
            token_endpoint_auth_method=method if self.client_secret else "none",
            scope=self.scope,
            redirect_uri=self.redirect_uri,
            code_challenge_method="S256",
            timeout=TIMEOUT_SECONDS,
        )

    async def build_authorization_url(self, pending: PendingSignIn, **parameters: Any) -> str:
        parameters |= {"nonce": pending.nonce} | (
            {"max_age": pending.max_age_seconds} if pending.max_age_seconds else {}
        )
        async with self._create_session() as session:
            endpoint = self.metadata["authorization_endpoint"]
            return session.create_authorization_url(endpoint, pending.state, pending.code_verifier, **parameters)[0]

    async def exchange_code(self, pending: PendingSignIn, response: Mapping[str, str]) -> Identity:
        """Validate the authorization `response`, whose state selected `pending`, and redeem its code."""
        issuer = self.metadata["issuer"]
        # RFC 9207, section 2.4.
        must_state_issuer = "iss" in response or self.metadata.get("authorization_response_iss_parameter_supported")
        if must_state_issuer and response.get("iss") != issuer:
            raise SingleSignOnError("invalid", "authorization response: iss is not the configured issuer")
        if "error" in response or not response.get("code"):
            raise SingleSignOnError("denied", f"authorization response: {response.get('error', 'no code')[:40]!r}")
        with convert_errors("token request"):
            token = await self._fetch_token(response["code"], pending.code_verifier)
        with convert_errors("ID token"):
            claims = await self._verify_id_token(token, pending)
        with convert_errors("UserInfo"):
            if endpoint := self.metadata.get("userinfo_endpoint"):
                user_info = await fetch_json(endpoint, token["access_token"])
                if user_info["sub"] != claims["sub"]:  # Core, section 5.3.2
                    raise SingleSignOnError("invalid", "UserInfo: sub differs from the ID token's")
                claims = {**user_info, **claims}
        return Identity(claims, token, self._build_sign_out_url(token["id_token"]))

    async def _fetch_token(self, code: str, code_verifier: str) -> Json:
        """RFC 6749, section 4.1.3. Authlib's fetch_token would read a response of any size."""
        form = {"grant_type": "authorization_code", "redirect_uri": self.redirect_uri}
        form |= {"code": code, "code_verifier": code_verifier}
        async with asyncio.timeout(TIMEOUT_SECONDS), self._create_session() as session:
            auth, url = session.client_auth(session.token_endpoint_auth_method), self.metadata["token_endpoint"]
            async with session.stream("POST", url, auth=auth, data=form, headers=_ACCEPT_JSON) as response:
                content = await _read_content(response, MAX_JSON_BYTES)
            buffered = httpx2.Response(response.status_code, content=content, request=response.request)
            return session.parse_response_token(buffered)

    async def _verify_id_token(self, token: Json, pending: PendingSignIn) -> Json:
        """Core, section 3.1.3.7. The keys are fetched each time, so a rotated or withdrawn key takes effect at once."""
        key_set: Any = await fetch_json(self.metadata["jwks_uri"])
        registry = JWSRegistry(algorithms=SIGNING_ALGORITHMS, strict_check_header=False)
        decoded = jwt.decode(token["id_token"], KeySet.import_key_set(key_set), registry=registry)
        options: Any = {"iss": {"essential": True, "value": self.metadata["issuer"]}, "sub": {"essential": True}}
        options["aud"] = {"essential": True, "value": self.client_id}  # CodeIDToken accepts any aud if azp matches
        parameters = {"client_id": self.client_id, "nonce": pending.nonce, "max_age": pending.max_age_seconds}
        claims = CodeIDToken(
            decoded.claims, decoded.header, options, parameters | {"access_token": token["access_token"]}
        )
        claims.validate(leeway=CLOCK_SKEW_SECONDS)
        max_age = pending.max_age_seconds
        if max_age and claims["iat"] - claims["auth_time"] > max_age + CLOCK_SKEW_SECONDS:
            raise SingleSignOnError("invalid", "ID token: auth_time is older than max_age")
        return claims

    def _build_sign_out_url(self, id_token: str) -> str | None:
        """RP-Initiated Logout, section 2."""
        endpoint = self.metadata.get("end_session_endpoint")
        parameters = {"id_token_hint": id_token, "client_id": self.client_id}
        parameters["post_logout_redirect_uri"] = self.post_logout_redirect_uri
        return add_params_to_uri(endpoint, parameters) if endpoint else None

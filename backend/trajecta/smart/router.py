"""The EHR launch of SMART App Launch. These routes are public, and are for a browser."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool

from trajecta.auth import oidc_browser as browser
from trajecta.auth.middleware import SMART_CALLBACK_PATH
from trajecta.auth.oidc_client import Identity, OidcClient, PendingSignIn, SingleSignOnError
from trajecta.auth.oidc_users import sign_in_identity
from trajecta.auth.repository import authenticate_secret
from trajecta.auth.roles import Caller
from trajecta.core.errors import build_input_error
from trajecta.core.settings import Settings, SmartIssuer
from trajecta.db.database import Database
from trajecta.patients.keys import format_patient_key
from trajecta.smart.discovery import discover_smart_metadata
from trajecta.smart.fhir_client import FhirClient
from trajecta.smart.service import LaunchResult, apply_launch, can_store_results
from trajecta.web.dependencies import Db

router = APIRouter(prefix="/smart", tags=["access"])

_FAILURE_URL = "/patients?launch=failed"


def _find_issuer(settings: Settings, fhir_url: str) -> SmartIssuer | None:
    return next((issuer for issuer in settings.smart_issuers if issuer.fhir_url == fhir_url.removesuffix("/")), None)


async def _create_client(request: Request, issuer: SmartIssuer) -> OidcClient:
    metadata, url = await discover_smart_metadata(issuer), browser.get_public_url(request)
    credentials = issuer.client_id, issuer.client_secret
    return OidcClient(metadata, *credentials, issuer.scope, url + SMART_CALLBACK_PATH, f"{url}/")


def _sign_in_user(database: Database, identity: Identity) -> tuple[str, Caller]:
    secret = sign_in_identity(database, identity)
    with database.read() as connection:
        return secret, authenticate_secret(connection, secret)


@router.get("/launch", status_code=303, response_class=RedirectResponse)
async def start_smart_launch(
    request: Request,
    database: Db,
    iss: Annotated[str, Query(description="The record system's FHIR base URL, which must be registered.")],
    launch: Annotated[str, Query(min_length=1, max_length=8000, description="The record system's launch context.")],
) -> RedirectResponse:
    """The launch URL to register with the record system."""
    if (issuer := _find_issuer(database.settings, iss)) is None:
        if "text/html" in request.headers.get("Accept", ""):
            failure = SingleSignOnError("unregistered", "launch: iss is not in TRAJECTA_SMART_ISSUERS")
            return browser.redirect_failed(request, PendingSignIn("/patients?launch=unregistered"), failure)
        raise build_input_error("iss", "is not a record system in TRAJECTA_SMART_ISSUERS. Tell your Trajecta admin")
    pending = PendingSignIn(_FAILURE_URL, fhir_url=issuer.fhir_url)
    try:
        client = await _create_client(request, issuer)
    except SingleSignOnError as error:
        return browser.redirect_failed(request, pending, error)
    url = await client.build_authorization_url(pending, aud=iss, launch=launch)
    return browser.redirect_to_provider(request, url, pending)


@router.get("/callback", status_code=303, response_class=RedirectResponse)
async def finish_smart_launch(request: Request, database: Db) -> RedirectResponse:
    """The redirect URI to register with the record system."""
    pending = PendingSignIn(_FAILURE_URL)
    try:
        pending = browser.load_pending_sign_in(request)
        # The cookie is not signed, so its issuer is looked up again.
        if (issuer := _find_issuer(database.settings, pending.fhir_url)) is None:
            raise SingleSignOnError("invalid", "authorization response: its request has no registered issuer")
        client = await _create_client(request, issuer)
        identity = await client.exchange_code(pending, request.query_params)
        secret, caller = await run_in_threadpool(_sign_in_user, database, identity)
    except SingleSignOnError as error:
        return browser.redirect_failed(request, pending, error)
    token, result = identity.token_response, LaunchResult(None, "no_patient")
    fhir_client = FhirClient(issuer, token["access_token"], str(token.get("scope")))
    if fetched := await fhir_client.fetch_record(token.get("patient"), can_store_results(caller)):
        result = await run_in_threadpool(apply_launch, database, caller, issuer, fetched)
    path = f"/patients/{format_patient_key(result.key)}" if result.key else "/patients"
    return browser.redirect_signed_in(
        request, pending, secret, f"{path}?launch={result.problem}" if result.problem else path
    )

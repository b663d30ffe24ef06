"""Read one patient's resources from a registered FHIR server."""

import asyncio
import json
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin

import structlog
from pydantic import BaseModel
lazy import httpx2

from trajecta.auth.oidc_client import fetch_content
from trajecta.core.settings import SmartIssuer
from trajecta.smart.discovery import is_under_base
from trajecta.web.limits import MEGABYTE
from trajecta.web.operation_outcome import MEDIA_TYPE, Json

# The limits apply to all the searches of one launch together.
MAX_PAGES = 200
MAX_RESOURCES = 10_000
MAX_BYTES = 50 * MEGABYTE
TIMEOUT_SECONDS = 30
PAGE_SIZE = 200
# Wider than FHIR's id type, which some record systems exceed.
_RESOURCE_ID = re.compile(r"(?!\.+$)[A-Za-z0-9._-]{1,128}")

log = structlog.get_logger(__name__)


class _FetchError(ValueError):
    """The message is for the log, so it holds no patient data."""


class _Link(BaseModel):
    relation: str
    url: str


class _Entry(BaseModel):
    resource: dict[str, Any] = {}


class _SearchPage(BaseModel):
    total: int = 0
    link: list[_Link] = []
    entry: list[_Entry] = []


@dataclass
class FetchedRecord:
    patient: Json
    resources: dict[str, Json] = field(default_factory=dict)  # by TYPE/ID
    is_complete: bool = True
    skipped_count: int = 0  # resources with another subject, or with no valid id


def _is_resource_id(value: Any) -> bool:
    return isinstance(value, str) and _RESOURCE_ID.fullmatch(value) is not None


def _log_failure(error: Exception) -> None:
    """The text of other errors can hold a URL or a value."""
    cause = str(error) if isinstance(error, _FetchError) else type(error).__name__
    status = error.response.status_code if isinstance(error, httpx2.HTTPStatusError) else None
    log.warning("SMART fetch failed", cause=cause, status=status)


def _reports_problem(outcome: Json) -> bool:
    issues = outcome.get("issue")
    return not isinstance(issues, list) or any(
        not isinstance(issue, dict) or issue.get("severity") != "information" for issue in issues
    )


class FhirClient:
    def __init__(self, issuer: SmartIssuer, access_token: str, granted_scope: str) -> None:
        self.issuer = issuer
        # A server filters its results silently under a scope such as patient/Observation.rs?category=vital-signs.
        self.is_scope_narrowed = any("?" in scope for scope in set(granted_scope.split()) - set(issuer.scope.split()))
        self.headers = {"Accept": MEDIA_TYPE, "Authorization": f"Bearer {access_token}"}
        self.deadline = asyncio.get_running_loop().time() + TIMEOUT_SECONDS
        self.remaining_bytes, self.page_count = MAX_BYTES, 0

    async def _fetch_resource(self, url: str, resource_type: str) -> Json:
        if not is_under_base(url, [self.issuer.fhir_url]):
            raise _FetchError("a link is not under fhir_url")
        async with asyncio.timeout_at(self.deadline):
            content = await fetch_content(url, self.headers, self.remaining_bytes)
        self.remaining_bytes -= len(content)
        resource = json.loads(content)
        if not isinstance(resource, dict) or resource.get("resourceType") != resource_type:
            raise _FetchError(f"the response is not a {resource_type}")
        return resource

    async def fetch_record(self, patient_id: Any, includes_results: bool) -> FetchedRecord | None:
        """Return None if the Patient cannot be read. A search that fails keeps its earlier pages."""
        errors = httpx2.HTTPError, httpx2.InvalidURL, TimeoutError, ValueError, RecursionError
        try:
            if not _is_resource_id(patient_id):
                raise _FetchError("the token response has no valid patient")
            record = FetchedRecord(
                await self._fetch_resource(f"{self.issuer.fhir_url}/Patient/{patient_id}", "Patient")
            )
            if record.patient.get("id") != patient_id:
                raise _FetchError("the Patient has another id than the token response")
        except errors as error:
            _log_failure(error)
            return None
        if includes_results and self.is_scope_narrowed:
            _log_failure(_FetchError("the granted scope has a filter that the registered scope lacks"))
            record.is_complete = False
        for search in self.issuer.searches if includes_results else ():
            try:
                await self._run_search(search, record)
            except errors as error:
                _log_failure(error)
                record.is_complete = False
        return record

    async def _run_search(self, search: str, record: FetchedRecord) -> None:
        resource_type, _, query = search.partition("?")
        query = f"patient={record.patient['id']}&_count={PAGE_SIZE}&{query}".removesuffix("&")
        url: str | None = f"{self.issuer.fhir_url}/{resource_type}?{query}"
        resource_ids, total = set(), 0
        while url:
            self.page_count += 1
            if self.page_count > MAX_PAGES:
                raise _FetchError(f"there are more than {MAX_PAGES} pages")
            page = _SearchPage.model_validate(await self._fetch_resource(url, "Bundle"))
            total = max(total, page.total)
            for resource in (entry.resource for entry in page.entry):
                if resource.get("resourceType") == resource_type:
                    resource_ids.add(str(resource.get("id")))
                    self._add_resource(resource, record)
                elif resource.get("resourceType") == "Medication":  # from _include
                    self._add_resource(resource, record)
                elif resource.get("resourceType") == "OperationOutcome" and _reports_problem(resource):
                    _log_failure(_FetchError("a page has an OperationOutcome with a warning or an error"))
                    record.is_complete = False
            url = next((urljoin(url, link.url) for link in page.link if link.relation == "next"), None)
        if len(resource_ids) < total:
            raise _FetchError("there are fewer resources than Bundle.total")

    def _add_resource(self, resource: Json, record: FetchedRecord) -> None:
        if len(record.resources) >= MAX_RESOURCES:
            raise _FetchError(f"there are more than {MAX_RESOURCES} resources")
        subject, expected = resource.get("subject"), f"Patient/{record.patient['id']}"
        reference = str(subject.get("reference")) if isinstance(subject, dict) else ""
        reference = reference.removeprefix(f"{self.issuer.fhir_url}/").partition("/_history/")[0]
        is_expected = reference == expected or resource["resourceType"] == "Medication"
        if is_expected and _is_resource_id(resource.get("id")):
            record.resources[f"{resource['resourceType']}/{resource['id']}"] = resource
        else:
            record.skipped_count += 1

"""Add the errors, headers and limits that all routes share to the OpenAPI schema."""

import json
import re
from typing import Any

from fastapi import FastAPI

from trajecta.auth.middleware import PUBLIC_PATHS, SIGN_IN_PATHS
from trajecta.core.settings import Settings
from trajecta.web import errors as problems
from trajecta.web import operation_outcome as outcomes
from trajecta.web.limits import BURST_SECONDS

_SCHEMA_REF_PREFIX = "#/components/schemas/"

# Pydantic qualifies a name that two schemas share with the module's path. Clients know them by these prefixes.
_PUBLISHED_PREFIXES = {
    "trajecta__imports__schemas__": "trajecta__imports__report__",
    "trajecta__worklist__schemas__": "trajecta__api__worklist__",
}
_ERROR_DESCRIPTIONS = {
    "400": "The request is malformed. The web server itself rejects a URL over 64 KB, with a plain text response.",
    "401": "The credentials are missing, wrong, expired or revoked.",
    "403": "The role or the scope does not allow this.",
    "404": "The resource does not exist.",
    "409": "The request conflicts with the stored data.",
    "412": "The resource has changed since the version in If-Match.",
    "413": "The request is too large.",
    "422": "Validation failed; the response names the invalid fields. Nothing was stored.",
    "429": "Too many requests. Retry after the number of seconds in Retry-After.",
}
_OPERATION_OUTCOME = {
    "type": "object",
    "required": ["resourceType", "issue"],
    "properties": {
        "resourceType": {"type": "string", "const": "OperationOutcome"},
        "issue": {"type": "array", "items": {"type": "object"}},
    },
}


def build_description(settings: Settings) -> str:
    return f"""\
Post visits, and read forecasts and flags. An admin creates a token with `trajecta token create NAME --role ROLE`.
Send it as `Authorization: Bearer TOKEN`.

- **Patient ids** are text. Percent-encode them in URLs: `12/345` is `12%2F345`.
- **Lists** return `items` and `next`. Follow `next` until it is null.
- **Retries** are safe with an `Idempotency-Key` on any POST. The same value at the same time is stored once anyway.
- **Changes** take `If-Match`, with the ETag that you read, and return 412 if the resource has changed since.
- **Errors** are RFC 9457 problem details that name the field, and under `/fhir` OperationOutcomes.
- **Size** (413): {settings.largest_body_mb} MB of JSON, {settings.largest_bundle_mb} MB for a FHIR Bundle, and
  {settings.largest_upload_mb:,} MB for an upload.
- **Rate** (429): {settings.requests_per_second:g} requests a second for each token or sign-in, in bursts of up to
  {settings.requests_per_second * BURST_SECONDS:,.0f}.
"""


def customize_openapi(api: FastAPI) -> None:
    generate_schema = api.openapi

    def get_openapi() -> dict[str, Any]:
        schema = generate_schema()
        if "Problem" not in schema["components"]["schemas"]:
            text = json.dumps(schema)
            for prefix, published_prefix in _PUBLISHED_PREFIXES.items():
                text = text.replace(prefix, published_prefix)
            schema.update(json.loads(text))
            _add_shared_definitions(schema)
        return schema

    api.openapi = get_openapi  # type: ignore[method-assign]


def _add_shared_definitions(schema: dict[str, Any]) -> None:
    # AuthMiddleware authenticates each request, so no route declares this scheme.
    bearer = {"type": "http", "scheme": "bearer", "description": "An API token, or the token from POST /sign-in."}
    schema["components"]["securitySchemes"] = {"HTTPBearer": bearer}
    components = schema["components"]["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):
        components.pop(unused, None)
    problem = problems.Problem.model_json_schema(ref_template=_SCHEMA_REF_PREFIX + "{model}")
    components |= problem.pop("$defs") | {"Problem": problem, "OperationOutcome": _OPERATION_OUTCOME}
    # Client generators name classes by title, and schemas in two modules can have the same name.
    for name, component in components.items():
        words = re.split(r"[-_]+", name.removeprefix("trajecta__"))
        component["title"] = "".join(word[:1].upper() + word[1:] for word in words)
    for path, operations in schema["paths"].items():
        media_type, name = problems.MEDIA_TYPE, "Problem"
        if problems.is_fhir_path(path):
            media_type, name = outcomes.MEDIA_TYPE, "OperationOutcome"
        for method, operation in operations.items():
            if path in PUBLIC_PATHS:
                operation["parameters"] = [p for p in operation.get("parameters", []) if p["in"] != "header"]
            else:
                operation["security"] = [{"HTTPBearer": []}]
            for parameter in operation.get("parameters", []):
                _describe_parameter(parameter)
            for status in _list_error_statuses(path, method, operation):
                content: dict[str, Any] = {media_type: {"schema": {"$ref": _SCHEMA_REF_PREFIX + name}}}
                if status == "400":
                    content["text/plain"] = {"schema": {"type": "string"}}
                operation["responses"][status] = {"description": _ERROR_DESCRIPTIONS[status], "content": content}


def _describe_parameter(parameter: dict[str, Any]) -> None:
    # A URL or header cannot contain null; the parameter is omitted instead.
    variants = [variant for variant in parameter["schema"].get("anyOf", []) if variant != {"type": "null"}]
    if len(variants) == 1:
        del parameter["schema"]["anyOf"]
        parameter["schema"] |= variants[0]
    if parameter["name"] == "patient_id" and parameter["in"] == "path":
        parameter |= {"description": "The clinic's own id, percent-encoded.", "example": "P1"}


def _list_error_statuses(path: str, method: str, operation: dict[str, Any]) -> list[str]:
    if path in PUBLIC_PATHS and method == "get":
        return ["422", "429"] if path in SIGN_IN_PATHS else []
    statuses = {"400", "401", "403", "404", "409", "422", "429"}
    if method != "get":
        statuses.add("413")
    if any(parameter["name"] == "if-match" for parameter in operation.get("parameters", [])):
        statuses.add("412")
    return sorted(statuses)

"""Create the FastAPI application."""

from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from prometheus_client import CollectorRegistry
from starlette.exceptions import HTTPException

from trajecta.alerts import router as alerts
from trajecta.app import catalogue_router as catalogue
from trajecta.app.openapi import build_description, customize_openapi
from trajecta.assessments import router as assessments
from trajecta.audit import emergency_router
from trajecta.audit import router as audit
from trajecta.audit.middleware import AuditMiddleware
from trajecta.auth import account_router, oidc_router
from trajecta.auth import router as auth
from trajecta.auth.dependencies import require_declared_role
from trajecta.auth.middleware import DOCS_ASSETS_PATH, AuthMiddleware
from trajecta.backtests import router as backtests
from trajecta.cohorts import router as cohorts
from trajecta.core.errors import TrajectaError
from trajecta.db.database import Database
from trajecta.erasures import router as erasures
from trajecta.events import router as events
from trajecta.exports import router as exports
from trajecta.feed import router as feed
from trajecta.fhir import router as fhir
from trajecta.fhir import write_router as fhir_writes
from trajecta.fhir.middleware import PostSearchMiddleware
from trajecta.fits import router as fits
from trajecta.history import router as history
from trajecta.hl7 import router as hl7
from trajecta.idempotency.middleware import add_idempotency_keys
from trajecta.imports import router as imports
from trajecta.lists import router as lists
from trajecta.merges import router as merges
from trajecta.notes import router as notes
from trajecta.operations import router as operations
from trajecta.operations.middleware import RequestMetricsMiddleware
from trajecta.patients import key_router as patient_keys
from trajecta.patients import router as patients
from trajecta.patients.scope_index import index_missing_patients
from trajecta.reports import router as reports
from trajecta.smart import router as smart
from trajecta.thresholds import router as thresholds
from trajecta.trajectories import router as trajectories
from trajecta.visits import router as visits
from trajecta.web.errors import handle_error
from trajecta.web.routing import combine_routers
from trajecta.worklist import router as worklist

# First path segments that are routed to the API. All other paths go to the dashboard.
API_ROOTS = frozenset({"api", "fhir", "hl7", "smart", "docs", "openapi.json", "health", "ready", "metrics"})


def create_api(database: Database) -> FastAPI:
    index_missing_patients(database)
    api = FastAPIOffline(
        title="Trajecta",
        version=version("trajecta"),
        description=build_description(database.settings),
        # Traces would contain request paths, which contain patient ids.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        static_url=DOCS_ASSETS_PATH,
        redoc_url=None,
        dependencies=[Depends(require_declared_role)],
        generate_unique_id_function=lambda route: route.name,
    )
    api.state.database = database
    api.state.metrics = CollectorRegistry()
    api.add_middleware(AuditMiddleware, database=database)
    api.add_middleware(PostSearchMiddleware)
    api.add_middleware(AuthMiddleware, database=database)
    api.add_middleware(RequestMetricsMiddleware, registry=api.state.metrics)
    for error in (TrajectaError, RequestValidationError, HTTPException):
        api.add_exception_handler(error, handle_error)
    # A patient id may contain a slash, so `patients` must follow every router with a longer path under /patients.
    modules = (
        *(reports, account_router, oidc_router, emergency_router),
        alerts,
        *(auth, audit, backtests, catalogue, erasures, exports, events, fits, imports, assessments, cohorts),
        *(thresholds, worklist, trajectories, feed, patient_keys, history, merges, notes, lists, visits, patients),
    )
    rest_routers = *(module.router for module in modules), hl7.queue_router
    api.include_router(combine_routers(*map(add_idempotency_keys, rest_routers)), prefix="/api/v1")
    api.include_router(combine_routers(*(add_idempotency_keys(module.router) for module in (fhir, fhir_writes, hl7))))
    api.include_router(smart.router)
    api.include_router(operations.router)
    customize_openapi(api)
    # Starlette would build it on the first request, and requests on two event loops could both do so.
    api.middleware_stack = api.build_middleware_stack()
    return api

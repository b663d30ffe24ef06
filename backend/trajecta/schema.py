"""The complete database schema. Importing this module registers the tables of every domain."""

import trajecta.alerts.tables
import trajecta.audit.tables
import trajecta.auth.tables
import trajecta.db.tables
import trajecta.fhir.statements.tables
import trajecta.fhir.tables
import trajecta.fits.tables
import trajecta.idempotency.tables
import trajecta.imports.tables
import trajecta.jobs.tables
import trajecta.lists.tables
import trajecta.message_queue.tables
import trajecta.notes.tables
import trajecta.patients.incomplete_fetches
import trajecta.patients.tables
import trajecta.standards.tables
import trajecta.worklist.tables  # noqa: F401
from trajecta.db.base import metadata

__all__ = ["metadata"]

"""Validates and stores a new version of the clinic's thresholds."""

from collections.abc import Mapping

from sqlalchemy import Connection, insert

from trajecta.core.errors import InvalidInputError, ValidationIssue, build_input_error
from trajecta.db.base import get_utc_now
from trajecta.fits.service import request_fits
from trajecta.programmes.registry import ORDERED_THRESHOLDS, THRESHOLDS, get_threshold_values
from trajecta.records.amend import require_version
from trajecta.standards.repository import ThresholdVersion, load_threshold_version
from trajecta.standards.tables import threshold_versions


def update_thresholds(
    connection: Connection, values: Mapping[str, float | None], actor: str, expected_version: int | None
) -> ThresholdVersion:
    """Apply `values`, in which None restores a default, and request the refits that they need."""
    previous = load_threshold_version(connection)
    require_version(previous.version, expected_version)
    if issues := [ValidationIssue(name, reason) for name in values if (reason := _check_threshold(name, values[name]))]:
        raise InvalidInputError(issues)
    merged = {**previous.overrides, **values}.items()
    overrides = {name: value for name, value in merged if value is not None and value != THRESHOLDS[name].default}
    effective = get_threshold_values(overrides)
    for lower, upper in ORDERED_THRESHOLDS:
        if effective[lower] > effective[upper]:
            raise build_input_error(lower, f"{effective[lower]:g} is above {upper}, {effective[upper]:g}")
    if overrides != previous.overrides:
        connection.execute(insert(threshold_versions).values(chosen=overrides, actor=actor, at=get_utc_now()))
    for name, declaration in THRESHOLDS.items():
        if declaration.refits and declaration.programme and overrides.get(name) != previous.overrides.get(name):
            request_fits(connection, declaration.programme, actor)
    return load_threshold_version(connection)


def _check_threshold(name: str, value: float | None) -> str | None:
    if (declaration := THRESHOLDS.get(name)) is None:
        return "is not a threshold"
    if value is None or declaration.lowest <= value <= declaration.highest:
        return None
    reason = f"{value:g} is outside {declaration.lowest:g} to {declaration.highest:g} {declaration.unit}".rstrip()
    if declaration.refits and value < declaration.lowest == declaration.default:
        return f"{reason}. The model goes no lower, so flags and forecasts would disagree"
    return reason

"""In-sample forecasts of a cohort, on which a fit's calibrations are estimated."""

from collections.abc import Iterator

from trajecta_models.fev1.data import RowIndices, VisitTable
from trajecta_models.fev1.kalman_filter import FilterResult, Projection, project_states
from trajecta_models.fev1.parameters import PopulationParameters
from trajecta_models.history import Floats

# A projection's temporary arrays take about 1 kB for each row, which is one origin and horizon.
BATCH_ROWS = 2500


def iter_projections(
    p: PopulationParameters, visits: VisitTable, filtered: FilterResult, origins: RowIndices, years: Floats
) -> Iterator[tuple[RowIndices, Projection]]:
    """Yield one or more batches of `origins`, each with its projection. `years` is (origins, horizons)."""
    batch_size = BATCH_ROWS // years.shape[1]
    for start in range(0, max(len(origins), 1), batch_size):
        batch = slice(start, start + batch_size)
        rows = origins[batch].repeat(years.shape[1])
        # Advanced from the origin, since a time-varying covariate's later value is unknown to a forecast.
        covariates = visits.covariates.select_rows(rows).advance_by(years[batch].ravel())
        yield origins[batch], project_states(p, visits, filtered, rows, covariates)

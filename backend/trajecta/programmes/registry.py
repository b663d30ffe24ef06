"""The installed programmes, as full definitions."""

import copyreg
from collections.abc import Mapping
from typing import cast

from trajecta.catalogue import MEASURE_PROGRAMMES, PROGRAMMES
from trajecta.programmes.definition import ProgrammeDefinition
from trajecta.programmes.targets import ForecastTarget
from trajecta.programmes.thresholds import Thresholds

DEFINITIONS = cast(dict[str, ProgrammeDefinition], PROGRAMMES)
# A shared or derived measure has no owner, so it takes the programme that forecasts it, or else one that records it.
DEFINITION_BY_MEASURE = {shared.name: item for item in DEFINITIONS.values() for shared in item.inputs.shared_measures}
DEFINITION_BY_MEASURE |= {measure: DEFINITIONS[name] for measure, name in MEASURE_PROGRAMMES.items()}
DEFINITION_BY_MEASURE |= {measure: item for item in DEFINITIONS.values() for measure in item.measures}
_TARGETS = [target for definition in DEFINITIONS.values() for target in definition.targets]
TARGET_BY_MEASURE = {measure: target for target in _TARGETS for measure in target.measures}
# A history has the events of every programme, since a child with CF may take growth hormone.
PROGRAMME_EVENT_KINDS = {kind.name for definition in DEFINITIONS.values() for kind in definition.inputs.events}
SIMULATED_DEFINITIONS = {name: definition for name, definition in DEFINITIONS.items() if definition.simulator}

_COMMON_THRESHOLDS = Thresholds.get_declarations()
THRESHOLDS = _COMMON_THRESHOLDS | {
    name: declaration._replace(programme=definition.name)
    for definition in DEFINITIONS.values()
    for name, declaration in definition.thresholds.get_declarations().items()
    if name not in _COMMON_THRESHOLDS
}
ORDERED_THRESHOLDS = [pair for definition in DEFINITIONS.values() for pair in definition.thresholds.ORDERED_PAIRS]


def _get_target(measure: str) -> ForecastTarget:
    return TARGET_BY_MEASURE[measure]


# A target is pickled by reference, since its hooks are lambdas.
copyreg.pickle(ForecastTarget, lambda target: (_get_target, (target.measure,)))


def get_threshold_values(overrides: Mapping[str, float]) -> dict[str, float]:
    return {name: overrides.get(name, declaration.default) for name, declaration in THRESHOLDS.items()}

"""How often each prostate rule flags simulated men who are stable, and men whose PSA rises.

python -m benchmarks.prostate_false_alarms
"""

from collections.abc import Sequence

from benchmarks.report import print_table
from harness.prostate_groups import RISING_GROUPS, STABLE_GROUPS, Group, measure_rates
from trajecta.programmes.prostate.rules import RULES


def print_rates(title: str, groups: Sequence[Group]) -> None:
    rows = []
    for group in groups:
        rates = measure_rates(group)
        by_rule = "; ".join(f"{rule.label} {rates[rule.name]:.1%}" for rule in RULES if rule.name in rates)
        rows.append([group.name, *(f"{rates[name]:.1%}" for name in ("any", "fast", "not_rising")), by_rule])
    print_table([title, "Flagged", "Trend doubles within a year", "Not rising, or responding", "By rule"], rows)


if __name__ == "__main__":
    print_rates("Stable men", STABLE_GROUPS)
    print_rates("Rising or unresponsive PSA", RISING_GROUPS)

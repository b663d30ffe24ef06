"""`joint-gp` fitted to 20 similar simulated children, on simulated patients who are unlike them.

python -m benchmarks.fev1_small_clinics
"""

from benchmarks.report import print_table
from harness.fev1_clinics import CLINIC_SLOPES, PATIENT_TYPES, evaluate_fit, fit_clinic, remove_limits
from trajecta_models.fev1.serialization import get_default_prior


def main() -> None:
    fits = {"Shipped prior": get_default_prior()}
    for name, slope in CLINIC_SLOPES.items():
        fit = fit_clinic(slope)
        fits |= {f"{name} clinic": fit, f"{name} clinic, without the limits": remove_limits(fit)}
    rows = [
        [name, *("{:.1f} / {:.1f}".format(*evaluate_fit(fit, patient)) for patient in PATIENT_TYPES.values())]
        for name, fit in fits.items()
    ]
    print_table(["Slope / WIS", *PATIENT_TYPES], rows)


if __name__ == "__main__":
    main()

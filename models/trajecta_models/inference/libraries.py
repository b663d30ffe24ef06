"""Libraries that only a fit uses, imported without their unused dependencies. Import this module lazily."""

from trajecta_models.inference.lazy_imports import defer_dependencies

with defer_dependencies():
    from arviz_stats.base import array_stats
    from scipy import optimize

__all__ = ["array_stats", "optimize"]

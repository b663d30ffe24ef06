"""Replaces a programme's models in a test."""

from trajecta.programmes.registry import DEFINITIONS


def patch_models(monkeypatch, programme, models):
    """Override `models`, by name, in the programme's first target, which is frozen."""
    target = DEFINITIONS[programme].targets[0]
    monkeypatch.setitem(vars(target), "models", {**target.models, **models})

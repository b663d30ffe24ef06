"""Figures 2 to 5 of Duan et al. (2018), drawn from our own fits."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import expit

from benchmarks.duan_fits import predict_visits
from trajecta_models.duan.parameters import PosteriorDraws
from trajecta_models.duan.predict import NormalMoments
from trajecta_models.duan.simulate import FEV1_CURVE, LOG_ODDS_CURVE, TIMES, Simulation
from trajecta_models.history import Floats

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "figures"
FIRST_HELD_OUT_TIME = 15
TRUTH_COLOR, ESTIMATE_COLOR = "#0072B2", "#D55E00"
INTERVAL_Z_SCORES = np.array([-1.96, 0, 1.96])


@dataclass(frozen=True)
class Panel:
    values: Floats
    forecast: NormalMoments
    fit: PosteriorDraws


def plot_levels(panels: Mapping[str, Panel]) -> None:
    figure = Figure(figsize=(9, 2.9), layout="constrained")
    for axes, (title, panel) in zip(figure.subplots(1, 3, sharey=True), panels.items(), strict=True):
        _plot_subject(axes, title, panel)
    _save_figure(figure, "2-levels")


def plot_estimated_curves(simulations: Mapping[str, Simulation], fits: Mapping[str, PosteriorDraws]) -> None:
    figure = Figure(figsize=(9, 6.3), layout="constrained")
    for row, (name, simulation) in zip(figure.subplots(3, 3, sharex=True), simulations.items(), strict=True):
        for outcome, (title, truth) in enumerate({"μʸ": FEV1_CURVE, "μᴿ": LOG_ODDS_CURVE}.items()):
            _plot_interval(
                row[outcome], np.quantile(_compute_curve_draws(fits[name], outcome), [0.025, 0.5, 0.975], axis=0).T
            )
            row[outcome].plot(TIMES, truth, "--", color=TRUTH_COLOR, label="Truth")
            row[outcome].set_title(f"{name}: {title}")
        subject = simulation.visits.where(simulation.visits.patient == 0)
        log_odds = predict_visits(fits[name], subject, subject).log_odds
        assert log_odds is not None
        _plot_interval(row[2], expit(log_odds.compute_quantiles(INTERVAL_Z_SCORES)))
        row[2].plot(TIMES, expit(simulation.log_odds[: len(TIMES)]), "--", color=TRUTH_COLOR)
        row[2].plot(TIMES, subject.event, "k.")
        row[2].set_title(f"{name}: one subject's g(λ)")
    figure.supxlabel("t", size="medium")
    _save_figure(figure, "3-curves")


def plot_covariances(panels: Mapping[str, Panel]) -> None:
    figure = Figure(figsize=(7, 2.9), layout="constrained")
    for axes, (title, panel) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        _plot_subject(axes, title, panel)
        axes.plot(TIMES, _compute_curve_draws(panel.fit, 0).mean(axis=0), "k--", linewidth=1, label="Population")
    _save_figure(figure, "4-covariances")


def plot_forecasts(pairs: Mapping[str, tuple[Floats, Floats]]) -> None:
    figure = Figure(figsize=(7, 3.2), layout="constrained")
    for axes, (title, (truth, forecast)) in zip(figure.subplots(1, 2), pairs.items(), strict=True):
        axes.plot(truth, forecast, ".", color=ESTIMATE_COLOR, markersize=4)
        axes.axline((0, 0), slope=1, color="black", linewidth=1)
        axes.set(title=title, xlabel="Truth", ylabel="Forecast")
    _save_figure(figure, "5-forecasts")


def _compute_curve_draws(fit: PosteriorDraws, outcome: int) -> Floats:
    return fit.draws["weights"][:, outcome] @ fit.basis.polynomials.T


def _plot_interval(axes: Axes, quantiles: Floats) -> None:
    axes.fill_between(TIMES, quantiles[:, 0], quantiles[:, 2], color=ESTIMATE_COLOR, alpha=0.2, linewidth=0)
    axes.plot(TIMES, quantiles[:, 1], color=ESTIMATE_COLOR, label="Estimate, 95% band")


def _plot_subject(axes: Axes, title: str, panel: Panel) -> None:
    _plot_interval(axes, panel.forecast.compute_quantiles(INTERVAL_Z_SCORES))
    axes.plot(TIMES, panel.values, ".", color=TRUTH_COLOR, label="Values")
    axes.axvline(FIRST_HELD_OUT_TIME - 0.5, color="grey", linewidth=1)
    axes.set(title=title, xlabel="t")


def _save_figure(figure: Figure, name: str) -> None:
    if figure.axes[0].get_legend_handles_labels()[0]:
        figure.axes[0].legend(frameon=False, fontsize="small")
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    figure.savefig(OUTPUT_DIRECTORY / f"duan-{name}.png", dpi=80, metadata={"Software": None})

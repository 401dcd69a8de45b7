"""Figures of runs and studies, as Matplotlib `Figure`s. `save` writes one as SVG, PDF or PNG."""

from spikewright.studies.reports.canvas import save
from spikewright.studies.reports.episode_figure import episode
from spikewright.studies.reports.layer_figures import (
    distributions,
    layer_measures,
    membrane_moments,
)
from spikewright.studies.reports.network_figures import (
    confusion_matrix,
    network,
    potentials,
    predictions,
    raster,
)
from spikewright.studies.reports.study_figures import box_plots, near_best, tuning_history
from spikewright.studies.reports.training_figures import (
    evolution,
    layer_history,
    learning_curves,
    metrics,
)

__all__ = [
    "box_plots",
    "confusion_matrix",
    "distributions",
    "episode",
    "evolution",
    "layer_history",
    "layer_measures",
    "learning_curves",
    "membrane_moments",
    "metrics",
    "near_best",
    "network",
    "potentials",
    "predictions",
    "raster",
    "save",
    "tuning_history",
]

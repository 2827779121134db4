"""The blend stage: fits the members' blend and its intervals, and scores them on held-out days."""

from collections.abc import Mapping

import numpy as np

from taxi_eta.model.graphs import OnnxGraph
from taxi_eta.model.pipeline import clip_duration
from taxi_eta_train.baseline.decomposition import winsorize_residuals
from taxi_eta_train.ensemble.blend import fit_blend
from taxi_eta_train.ensemble.calendar_events import CalendarEventEffect
from taxi_eta_train.ensemble.intervals import (
    IntervalNetwork,
    Residuals,
    calibrate_intervals,
    compute_conformity_scores,
    fit_intervals,
)
from taxi_eta_train.ensemble.results import FittedBlend
from taxi_eta_train.ensemble.settings import BlendConfig
from taxi_eta_train.ensemble.validation import summarize_validation
from taxi_eta_train.features.dataset import TrainingDataset
from taxi_eta_train.members.member import FittedModel
from taxi_eta_train.members.networks.graph import export_network_to_onnx
from taxi_eta_train.runtime.train_loop import predict_in_batches

_MAX_INTERVAL_ROWS = 400_000
_MAX_CONFORMITY_SCORE = 2


def combine_members(
    dataset: TrainingDataset,
    members: Mapping[str, FittedModel],
    config: BlendConfig,
    areas: np.ndarray,
    seed: int,
) -> FittedBlend:
    """Return the blend of `members`. `areas` gives each pair's index into AREAS."""
    graphs = [OnnxGraph(member.graph) for member in members.values()]

    def append_predictions(trips: TrainingDataset) -> np.ndarray:
        return np.hstack([trips.features, *(clip_duration(g(trips.features)) for g in graphs)])

    validation = dataset.get_validation_split()
    stacked = append_predictions(validation)
    stacker = fit_blend(validation, stacked, config, seed)
    predicted = predict_in_batches(stacker, stacked)[:, 0]

    training = dataset.get_training_split(_MAX_INTERVAL_ROWS, seed)
    fitted = predict_in_batches(stacker, append_predictions(training))[:, 0]
    intervals = fit_intervals(dataset.columns, compute_residuals(training, fitted), seed)
    if config.occasions:
        is_event = dataset.features[:, dataset.get_column_index("occasion_kind")] > 0
        trips = dataset.take(dataset.main_fleet & (is_event | dataset.held_out))
        uncorrected = predict_in_batches(stacker, append_predictions(trips))[:, 0]
        stacker.event_effect, intervals.event_effect = fit_event_effects(
            trips, uncorrected, intervals, areas
        )
    coverage = calibrate_intervals(intervals, compute_residuals(validation, predicted))

    member_seconds = dict(zip(members, stacked[:, -len(members) :].T, strict=True))
    scores = summarize_validation(
        {name: s * validation.scale for name, s in ({"blend": predicted} | member_seconds).items()},
        validation.seconds * validation.scale,
        validation.day,
        coverage,
        {name: member.learning_curve for name, member in members.items()},
    )
    return FittedBlend(
        export_network_to_onnx(stacker, stacked),
        export_network_to_onnx(intervals, training.features),
        scores,
    )


def fit_event_effects(
    trips: TrainingDataset, predicted: np.ndarray, intervals: IntervalNetwork, areas: np.ndarray
) -> tuple[CalendarEventEffect, CalendarEventEffect]:
    """Return the calendar events' factors for the prediction and for the interval's width.

    The widths come from cross-fitted residuals: odd and even years correct each other, since next
    year's holiday is not in the sample either.
    """
    log_residuals = winsorize_residuals(np.log(trips.seconds / predicted) - trips.day_effect)
    year = (trips.day + 183) // 365.25  # from July to June, which keeps the Christmas weeks whole
    cross_fitted = predicted.copy()
    for is_test in (year % 2 == 0, year % 2 == 1):
        is_training = ~is_test | trips.held_out
        effect = CalendarEventEffect(trips.take(is_training), log_residuals[is_training], areas)
        cross_fitted[is_test] *= predict_in_batches(effect, trips.features[is_test])[:, 0]
    scores = compute_conformity_scores(intervals, compute_residuals(trips, cross_fitted))
    scores = scores.max(axis=1).clip(max=_MAX_CONFORMITY_SCORE)
    return (
        CalendarEventEffect(trips, log_residuals, areas),
        CalendarEventEffect(trips, scores / scores.mean(), areas),
    )


def compute_residuals(trips: TrainingDataset, predicted: np.ndarray) -> Residuals:
    """Return the residuals of [trip] `predicted` seconds. A member has one knot, at minute 0."""
    log_residual = np.log(trips.seconds / predicted) / trips.interval_scale
    return Residuals(trips.features, log_residual, np.zeros(len(trips)), trips.day, trips.weight)

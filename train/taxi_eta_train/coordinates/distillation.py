"""Teachers learn real trips from their points and routes; a student learns the teachers' output
from points alone, on real and synthetic trips, so that scoring needs no road graph.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn
from torch.nn import functional

from taxi_eta.model.traffic import HOURS_PER_WEEK
from taxi_eta_train.coordinates.network import Perceptron, PointEncoder
from taxi_eta_train.coordinates.settings import CoordinateConfig
from taxi_eta_train.coordinates.synthetic import SAME_SPOT_MILES
from taxi_eta_train.coordinates.trips import HOUR_OF_WEEK, YEARS_AGO
from taxi_eta_train.data.dataset import DAY, FLEET
from taxi_eta_train.runtime.progress import track_progress
from taxi_eta_train.runtime.train_loop import get_device, to_tensor, train_epochs

TYPICAL_SECONDS = 600  # log durations are relative to this
_COVERAGE, _COVERAGE_STDS = 0.8, 1.28  # that share of a normal lies within this many stds
_TEACHER_HOUR_TERMS = 11
_ROUTE_FEATURE_COUNT = 4
# A teacher also sees this many synthetic trips per real one, labelled with their road time.
_PRIOR_SHARE, _PRIOR_WEIGHT = 0.04, 0.3
_MAX_LOG_RESIDUAL = 0.35  # of a synthetic trip's label from its route
# Many real trips that end within a few blocks are round trips, which no request means. They are
# excluded if they last _ROUND_TRIP_RATIO times their route, and such routes get a minimum speed.
_SHORT_MILES, _ROUND_TRIP_RATIO = 0.15, 2.5
_MIN_SECONDS = 20
_REAL_MPH_SHARE = 0.6  # real trips are mostly in Midtown, where short trips truly are slow
_MAX_DETOUR_WEIGHT = 3
_HOUR_TERM_QUANTILES = (0.005, 0.995)


class RoutedTrips(NamedTuple):
    """The real trips, then the synthetic ones."""

    points: np.ndarray  # [trip, POINT_FIELDS]
    straight_miles: np.ndarray
    road_seconds: np.ndarray  # with the overhead of a trip
    road_miles: np.ndarray


class TeacherTargets(NamedTuple):
    """The teachers' mean output for each of RoutedTrips."""

    log_seconds: Tensor  # [trip] the mean over the week
    hour_terms: Tensor  # [trip, term]
    log_spread: Tensor  # [trip] of the log error that _COVERAGE of trips stay within
    log_miles: Tensor  # [trip]
    hour_weights: Tensor  # [hour of the week, term], orthogonal with unit mean square


class Teacher(nn.Module):
    """Corrects a route's log duration and log distance, and says how the duration varies."""

    def __init__(self, config: CoordinateConfig, day_count: int, year_count: int) -> None:
        super().__init__()
        self.encoder = PointEncoder(config.d_grid)
        self._output_sizes = [3, _TEACHER_HOUR_TERMS, year_count]
        input_count = self.encoder.feature_count + _ROUTE_FEATURE_COUNT
        self.perceptron = Perceptron(input_count, config.d_hidden, sum(self._output_sizes))
        self.hours = nn.Parameter(0.1 * torch.randn(HOURS_PER_WEEK, 1 + _TEACHER_HOUR_TERMS))
        self.days = nn.Parameter(torch.zeros(day_count))

    def forward(self, points: Tensor, routes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return [n, log seconds, log miles and log spread], [n, hour term] and [n, year].

        `routes` is [n, _ROUTE_FEATURE_COUNT], and starts with log seconds and log miles. The first
        hour term is 1, so its weights are the profile that all trips share.
        """
        features = torch.cat([self.encoder(points)[0].T, routes], dim=1)
        residuals, terms, years = self.perceptron(features).split(self._output_sizes, dim=1)
        outputs = residuals + functional.pad(routes[:, :2], (0, 1), value=-1.0)
        return outputs, functional.pad(terms, (1, 0), value=1.0), years

    def get_hour_weights(self) -> Tensor:
        return self.hours - self.hours.mean(0)


class Student(nn.Module):
    """Maps [n, POINT_FIELDS] to [n, log seconds, hour terms, variance and log miles]."""

    def __init__(self, config: CoordinateConfig) -> None:
        super().__init__()
        self.encoder = PointEncoder(config.d_grid)
        self.perceptron = Perceptron(
            self.encoder.feature_count, config.d_hidden, config.n_terms + 2
        )
        # The outputs start from power laws of the separation, and only have to correct them.
        self.slopes = nn.Buffer(to_tensor(np.array([0.65, *[0] * config.n_terms, 0.95])))

    def predict_logs(self, points: Tensor) -> Tensor:
        """Return the outputs with a log spread in place of the variance."""
        features, log_separation = self.encoder(points)
        return self.perceptron(features.T) + log_separation[:, None] @ self.slopes[None]

    def forward(self, points: Tensor) -> Tensor:
        terms, log_spread, log_miles = self.predict_logs(points).tensor_split([-2, -1], dim=1)
        variance = (2 * log_spread).exp() / _COVERAGE_STDS**2
        return torch.cat([terms, variance, log_miles], dim=1)


def fit_teachers(
    trips: pl.DataFrame, routed: RoutedTrips, config: CoordinateConfig
) -> TeacherTargets:
    """Fit `config.teachers` networks to the real `trips`, and average them over all of `routed`."""
    points, routes = to_tensor(routed.points), to_tensor(_build_route_features(routed))
    outputs = points.new_zeros(len(points), 3)
    all_terms, all_weights = [], []
    is_direct = ~_find_round_trips(trips, routed)
    for _ in range(config.teachers):
        teacher = _fit_teacher(trips, is_direct, points, routes, config)
        terms = points.new_empty(len(points), 1 + _TEACHER_HOUR_TERMS)
        with torch.no_grad():
            for start in range(0, len(points), config.batch_size):
                rows = slice(start, start + config.batch_size)
                batch_outputs, terms[rows], _ = teacher(points[rows], routes[rows])
                outputs[rows] += batch_outputs / config.teachers
            all_terms.append(terms)
            all_weights.append(teacher.get_hour_weights() / config.teachers)
    outputs = _constrain_outputs(outputs, routed, len(trips), config.min_mph)
    log_seconds, log_miles, log_spread = outputs.T
    hour_terms, hour_weights = _compress_hour_terms(
        torch.cat(all_terms, dim=1), torch.cat(all_weights, dim=1), len(trips), config.n_terms - 1
    )
    return TeacherTargets(log_seconds, hour_terms, log_spread, log_miles, hour_weights)


def fit_student(
    routed: RoutedTrips, targets: TeacherTargets, real_count: int, config: CoordinateConfig
) -> Student:
    """Fit the student to `targets`. The first `real_count` of `routed` are real trips."""
    student, points = Student(config), to_tensor(routed.points)
    labels = torch.column_stack(targets[:-1])
    # Beside a highway or a creek, a grid cell holds both short routes and long detours. Overstating
    # a route of a few blocks is the more visible error, so it costs double.
    is_short_route = routed.road_miles < 2 * _SHORT_MILES
    is_short_route[:real_count] = False
    overestimate_penalty = to_tensor(is_short_route)

    def loss_fn(rows: Tensor) -> Tensor:
        outputs, expected = student.predict_logs(points[rows]), labels[rows]
        errors = outputs - expected
        # The hour weights are orthonormal, so this is the mean square over the week.
        squared_error = errors[:, :-2].square().sum(1)
        duration_loss = (squared_error + 0.1**2).sqrt() * (0.4 * expected[:, 0]).exp().clip(0.7, 2)
        duration_loss = duration_loss + overestimate_penalty[rows] * errors[:, 0].relu()
        spread_loss, miles_loss = _compute_huber(errors[:, -2:]).T
        return (duration_loss + 0.1 * spread_loss + 0.3 * miles_loss).mean()

    # Synthetic trips are sampled by their detour, since barriers are the hardest part to learn.
    detour = routed.road_miles / (routed.straight_miles + _SHORT_MILES)
    weights = (detour / 1.3).clip(1, _MAX_DETOUR_WEIGHT) / _MAX_DETOUR_WEIGHT
    weights[:real_count] = weights[is_short_route] = 1
    _train(student, loss_fn, weights, config, config.student_epochs, decay_epochs=20)
    return student


def _build_route_features(routed: RoutedTrips) -> np.ndarray:
    """Return [trip, log seconds, log miles, log detour and log pace]."""
    log_seconds = np.log(routed.road_seconds / TYPICAL_SECONDS)
    log_miles, log_straight = (np.log(m + 0.02) for m in (routed.road_miles, routed.straight_miles))
    detour, pace = 2 * (log_miles - log_straight - 0.3), 3 * (log_seconds - 0.7 * log_miles + 0.4)
    return np.column_stack([log_seconds, log_miles, detour, pace])


def _find_round_trips(trips: pl.DataFrame, routed: RoutedTrips) -> np.ndarray:
    """Return, by real trip, whether it took a long way to a nearby point."""
    straight_miles, road_seconds = (
        routed.straight_miles[: len(trips)],
        routed.road_seconds[: len(trips)],
    )
    is_short = (straight_miles > SAME_SPOT_MILES) & (straight_miles < _SHORT_MILES)
    return is_short & (trips["seconds"].to_numpy() > _ROUND_TRIP_RATIO * road_seconds)


def _fit_teacher(
    trips: pl.DataFrame,
    is_direct: np.ndarray,
    points: Tensor,
    routes: Tensor,
    config: CoordinateConfig,
) -> Teacher:
    """Fit one teacher to the durations and metered distances of the `trips` that `is_direct`.

    Each day's level and each earlier year's streets get parameters that are then discarded, which
    leaves the latest year's streets.
    """
    indices = trips.select(
        hour=HOUR_OF_WEEK, day=pl.struct(DAY, FLEET).rank("dense") - 1, year=YEARS_AGO
    )
    hour, day, year = torch.tensor(indices.cast(pl.Int64).to_numpy(), device=get_device()).T
    observed = to_tensor(np.log(trips.select("seconds", "miles").to_numpy() / (TYPICAL_SECONDS, 1)))
    teacher = Teacher(config, int(day.max()) + 1, int(year.max()) + 1)
    real_count, synthetic_count = len(trips), len(points) - len(trips)

    def loss_fn(rows: Tensor) -> Tensor:
        prior_count = int(_PRIOR_SHARE * len(rows)) + 1
        prior_rows = real_count + torch.randint(synthetic_count, (prior_count,), device=rows.device)
        both = torch.cat([rows, prior_rows])
        outputs, terms, years = teacher(points[both], routes[both])
        prior_errors = outputs[len(rows) :, :2] - routes[prior_rows, :2]

        log_seconds, log_miles, log_spread = outputs[: len(rows)].T
        by_hour = terms[: len(rows)] * teacher.get_hour_weights().index_select(0, hour[rows])
        by_year = years.gather(1, year[rows, None])[:, 0] * (year[rows] > 0)
        by_day = teacher.days.index_select(0, day[rows])
        by_day = by_day - (by_day * (year[rows] == 0)).sum() / (year[rows] == 0).sum().clip(1)
        predicted = log_seconds + by_hour.sum(1) + by_year + by_day
        errors = predicted - observed[rows, 0]
        # A long trip counts for more, as it does in seconds.
        duration_loss = _compute_huber(errors) * (0.5 * predicted.detach()).exp()
        excess = (errors.detach().abs() + 1e-3).log() - log_spread
        pinball_loss = excess * (_COVERAGE - (excess < 0).float())
        miles_loss = (log_miles - observed[rows, 1]).nan_to_num().abs()
        prior_loss = _PRIOR_WEIGHT * _PRIOR_SHARE * _compute_huber(prior_errors).sum(1).mean()
        return (duration_loss + 0.1 * pinball_loss + 0.5 * miles_loss).mean() + prior_loss

    _train(teacher, loss_fn, is_direct.astype(float), config, config.teacher_epochs, decay_epochs=3)
    return teacher


def _constrain_outputs(
    outputs: Tensor, routed: RoutedTrips, real_count: int, min_mph: float
) -> Tensor:
    """Return `outputs` with synthetic trips near their routes, and short trips above `min_mph`."""
    road = to_tensor(_build_route_features(routed)[real_count:, :2])
    residuals = outputs[real_count:, :2] - road
    outputs[real_count:, :2] = road + residuals.clip(-_MAX_LOG_RESIDUAL, _MAX_LOG_RESIDUAL)

    is_short = routed.road_miles < 2 * _SHORT_MILES
    is_short[:real_count] &= routed.straight_miles[:real_count] < _SHORT_MILES
    is_short &= routed.straight_miles > SAME_SPOT_MILES
    # The student cannot tell which short trips go around the block, so their detour counts half.
    miles = np.sqrt(routed.road_miles * routed.straight_miles)
    mph = np.where(np.arange(len(miles)) < real_count, _REAL_MPH_SHARE * min_mph, min_mph)
    max_seconds = np.where(is_short, (3600 * miles / mph).clip(_MIN_SECONDS), np.inf)
    outputs[:, 0] = torch.minimum(outputs[:, 0], to_tensor(np.log(max_seconds / TYPICAL_SECONDS)))
    return outputs


def _compress_hour_terms(
    terms: Tensor, weights: Tensor, real_count: int, term_count: int
) -> tuple[Tensor, Tensor]:
    """Return the first principal components of the weekly profiles `terms @ weights.T`.

    The components are those of the real trips, after their mean profile is removed: the zone
    models supply that. Shapes are [trip, term_count] and [hour of the week, term_count].
    """
    terms -= terms[:real_count].mean(0)
    covariance = weights @ (terms[:real_count].T @ terms[:real_count]) @ weights.T
    components = torch.linalg.eigh(covariance).eigenvectors[:, -term_count:] * HOURS_PER_WEEK**0.5
    scores = terms @ (weights.T @ components / HOURS_PER_WEEK)
    # Nothing constrains a teacher's profile where there are no trips, so keep it in the real range.
    low, high = to_tensor(np.quantile(scores[:real_count].cpu(), _HOUR_TERM_QUANTILES, axis=0))
    scores[real_count:] = scores[real_count:].clip(low, high)
    return scores, components


def _train(
    model: nn.Module,
    loss_fn: Callable[[Tensor], Tensor],
    weights: np.ndarray,
    config: CoordinateConfig,
    epochs: int,
    decay_epochs: float,
) -> None:
    model.to(get_device())
    epoch_iterator = train_epochs(
        model,
        loss_fn,
        weights,
        epochs=epochs,
        batch_size=config.batch_size,
        learning_rate=config.learning_rate,
        decay_epochs=decay_epochs,
        muon=True,
    )
    list(track_progress(epoch_iterator, f"{type(model).__name__} epochs", epochs))


def _compute_huber(errors: Tensor) -> Tensor:
    return functional.smooth_l1_loss(errors, torch.zeros_like(errors), beta=0.1, reduction="none")

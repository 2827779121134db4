"""A cross-validated Optuna search for LightGBM's hyperparameters."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import optuna
from optuna.storages.journal import JournalFileBackend

from taxi_eta_train.features.dataset import TrainingDataset
from taxi_eta_train.members.member import FitInputs
from taxi_eta_train.runtime.progress import track_progress

_VALIDATION_FOLD_COUNT = 2
_RANDOM_TRIAL_COUNT = 5


def search_hyperparameters(
    inputs: FitInputs,
    parameters: Mapping[str, Any],
    trial_count: int,
    compute_mae: Callable[[TrainingDataset, TrainingDataset, dict[str, Any]], float],
) -> dict[str, Any]:
    """Return the best overrides of `parameters` among `trial_count` trials.

    `compute_mae` takes the training rows, the validation rows and a trial's overrides. Trials are
    saved in `inputs.journal`, so an interrupted search resumes. No trial has more leaves than
    `parameters`, which bounds the training time.
    """
    dataset, max_leaves = inputs.training, int(parameters.get("num_leaves", 31))
    folds = np.unique(dataset.fold[dataset.main_fleet])[-_VALIDATION_FOLD_COUNT:]

    def evaluate_trial(trial: optuna.Trial) -> float:
        trial.suggest_float("learning_rate", 0.03, 0.5, log=True)
        trial.suggest_int("num_leaves", max(max_leaves // 4, 2), max_leaves, log=True)
        trial.suggest_int("min_data_in_leaf", 20, 2000, log=True)
        trial.suggest_float("feature_fraction", 0.2, 1)
        trial.suggest_float("lambda_l2", 0.1, 1000, log=True)
        maes = []
        for fold in folds:
            validation = dataset.take((dataset.fold == fold) & dataset.main_fleet)
            maes.append(compute_mae(dataset.take(dataset.fold != fold), validation, trial.params))
        return float(np.mean(maes))

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(inputs.journal)))
    study = optuna.create_study(study_name="lightgbm", storage=storage, load_if_exists=True)
    completed_count = len(study.get_trials(states=[optuna.trial.TrialState.COMPLETE]))
    for trial_index in track_progress(range(completed_count, trial_count), "search trials"):
        # Seeded by trial, so that resuming does not change the result.
        seed = inputs.seed + trial_index
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIAL_COUNT, seed=seed)
        study.optimize(evaluate_trial, n_trials=1)
    return study.best_params

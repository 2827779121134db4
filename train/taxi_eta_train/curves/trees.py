"""The cascade's last stage: a few boosted trees that shift a pair-day's whole curve."""

from taxi_eta_train.curves.results import FittedCurveTrees, TreeTrainingSet
from taxi_eta_train.curves.settings import CurveConfig
from taxi_eta_train.members.trees.boosters import BoosterEnsemble, WeightedBooster
from taxi_eta_train.members.trees.graph import export_trees_to_onnx
from taxi_eta_train.members.trees.lightgbm_booster import train_booster

# The residuals are mostly noise, so leaves are large and strongly shrunk.
_PARAMETERS = {
    "objective": "huber",
    "learning_rate": 0.25,
    "min_data_in_leaf": 500,
    "lambda_l2": 2_000,
    "boost_from_average": False,
}


def fit_curve_trees(
    training_set: TreeTrainingSet, config: CurveConfig, seed: int
) -> FittedCurveTrees:
    """Return trees fitted to the networks' residuals."""
    features, log_residual, weight = training_set
    parameters = _PARAMETERS | {
        "alpha": config.huber_delta,
        "num_leaves": config.leaves,
        "seed": seed,
    }
    booster = train_booster(
        features, log_residual, weight / weight.mean(), parameters, config.rounds
    )
    trees = BoosterEnsemble(None, (WeightedBooster(booster),))
    return FittedCurveTrees(export_trees_to_onnx(trees, features), booster.to_text())

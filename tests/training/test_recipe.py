import tomllib

import pytest

from helpers import ROOT
from taxi_eta.system.errors import TaxiEtaError
from taxi_eta_train.recipe import load_recipe


@pytest.mark.parametrize(("recipe", "group"), [("default", "curves"), ("quick", "members")])
def test_each_trial_changes_one_setting_or_method(recipe, group):
    groups = tomllib.loads((ROOT / "train/taxi_eta_train/backtest/trials.toml").read_text())
    trials = groups["any"] | groups[group]
    assert all(load_recipe(recipe, lines) != load_recipe(recipe) for lines in trials.values())
    assert {name for name, lines in trials.items() if len(lines) > 1} <= {"With bagged trees"}


@pytest.mark.parametrize(
    ("recipe", "line", "cause"),
    [
        ("members", "embedding.epoch=3", "embedding.epoch: no such setting"),
        ("members", "embedding.learning_rate=0", "embedding.learning_rate"),
        ("members", "blend.weights.oracle=1", "oracle"),
        ("members", "lightgbm.parameters.num_leafs=3", "no parameter num_leafs"),
        ("members", "lightgbm.parameters.n_estimators=3", "set rounds"),
        ("members", "lightgbm.parameters.subsample=0.5", "bagging_freq"),
        ("members", "xgboost.bags=2", "xgboost.bags: no such setting"),
        ("default", "curves.members=['lightgbm']", "one or two networks"),
        ("default", "student.enabled=false", "replaced by curves"),
        ("default", "embedding.epochs=16", "use the recipe members or quick"),
        ("default", "features.age=true", "features.age does nothing"),
        ("members", "data.green_weight=0.25", "data.fleet_weights.green"),
        ("members", "features.drift_years=0.5", "level.rules"),
        ("reference", "features.neighbours=true", "neighbours does nothing"),
        ("reference", "embedding.day_blur=0.3", "embedding.day_blur does nothing"),
        ("reference", "lightgbm.expert_rounds=5", "lightgbm.expert_rounds does nothing"),
        ("best", "seed=1", "no such recipe"),
    ],
)
def test_invalid_or_ineffective_setting_raises(recipe, line, cause):
    with pytest.raises(TaxiEtaError, match=cause):
        load_recipe(recipe, [line])


def test_recipe_file_overrides_its_base(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "quick"\nembedding.epochs = 3')
    assert load_recipe(str(tmp_path / "mine.toml")) == load_recipe("quick", ["embedding.epochs=3"])

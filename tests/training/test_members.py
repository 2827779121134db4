import sys
import types
from dataclasses import replace

import numpy as np
import pytest
import torch

from helpers import TINY_OVERRIDES
from taxi_eta.model.graphs import OnnxGraph
from taxi_eta.system.errors import TaxiEtaError
from taxi_eta_train.features.columns import RECENT, find_columns_with_role
from taxi_eta_train.members import kinds
from taxi_eta_train.members.graphs import verify_onnx_parity
from taxi_eta_train.members.member import FitInputs, MemberConfig, iter_bag_weights
from taxi_eta_train.members.networks.transformer import FTTransformer
from taxi_eta_train.members.trees.lightgbm_trees import fit_booster_ensemble
from taxi_eta_train.members.trees.search import search_hyperparameters
from taxi_eta_train.recipe import load_recipe
from taxi_eta_train.runtime.workers import run_in_subprocesses


def load_member_config(kind, *overrides):
    return load_recipe(
        "members", [*TINY_OVERRIDES, *(f"{kind}.{line}" for line in overrides)]
    ).members[kind]


def make_fit_inputs(examples, journal=None):
    return FitInputs(examples.get_training_split(), examples.get_validation_split(), 0, journal)


def compute_baseline_seconds(examples):
    return np.exp(examples.features[:, examples.baseline_column])


def test_registered_member_receives_disjoint_training_and_validation_days(examples, monkeypatch):
    module = types.SimpleNamespace(Config=MemberConfig, fit=lambda inputs, config: inputs)
    monkeypatch.setitem(sys.modules, "oracle", module)
    monkeypatch.setitem(kinds.MEMBER_MODULES, "oracle", "oracle")
    recipe = load_recipe("members", ["oracle.learning_rate=1", "blend.weights.oracle=1"])
    inputs = kinds.fit_member("oracle", examples, recipe.members["oracle"], 0, None)
    assert len(inputs.training) + len(inputs.validation) == len(examples)
    assert not set(inputs.training.day) & set(inputs.validation.day)


@pytest.mark.parametrize(
    ("kind", "steps"),
    [("embedding", "epochs=12"), ("lightgbm", "rounds=40"), ("xgboost", "rounds=40")],
)
def test_day_effect_is_removed_from_target(examples, kind, steps):
    """Every training day is 0.3 slower in log seconds, and day_effect removes two thirds."""
    usual = replace(examples, seconds=compute_baseline_seconds(examples) * np.exp(0.1))
    shock = np.full(len(examples), 0.3, np.float32)
    slow = replace(
        examples, seconds=compute_baseline_seconds(examples) * np.exp(shock), day_effect=shock
    )
    inputs = FitInputs(slow.get_training_split(), usual.get_validation_split(), 0, None)
    config = load_member_config(kind, steps, f"day_effect={2 / 3}")
    fitted = sys.modules[kinds.MEMBER_MODULES[kind]].fit(inputs, config)
    predictions = OnnxGraph(fitted.graph)(inputs.validation.features)[:, 0]
    assert np.log(predictions / inputs.validation.seconds).mean() == pytest.approx(0, abs=0.02)
    assert inputs.validation.compute_mae(predictions) == pytest.approx(
        fitted.learning_curve[-1], abs=0.5
    )


def test_each_bag_excludes_different_whole_days(examples):
    config = load_member_config("lightgbm", "bags=3", "bag_day_share=0.9")
    kept = [set(examples.day[weight > 0]) for weight in iter_bag_weights(examples, config, 0)]
    assert [len(days) for days in kept] == [round(0.9 * len(set(examples.day)))] * 3
    assert kept[0] != kept[1]


def test_bags_and_histories_are_averaged(examples):
    config = load_member_config("lightgbm", "bags=2", "history_years=[0.08]")
    ensemble, _ = fit_booster_ensemble(make_fit_inputs(examples), config)
    assert [part.share for part in ensemble.parts] == [0.25] * 4
    used = ensemble.parts[-1].booster.model.feature_importance()
    assert not used[find_columns_with_role(examples.columns, RECENT)].any()


def test_expert_is_kept_only_if_validation_mae_improves(examples):
    gate = examples.get_column_index("airport_route")
    unchanged = replace(examples, seconds=compute_baseline_seconds(examples))
    slowed = replace(unchanged, seconds=unchanged.seconds * (1 + examples.features[:, gate]))
    config = load_member_config("lightgbm", "rounds=1", "expert_rounds=20")

    def fit_gates(validation):
        inputs = FitInputs(slowed.get_training_split(), validation.get_validation_split(), 0, None)
        return [part.gate for part in fit_booster_ensemble(inputs, config)[0].parts]

    assert gate in fit_gates(slowed)
    assert gate not in fit_gates(unchanged)


def test_parity_check_rejects_graph_that_differs(examples):
    import onnx

    fitted = kinds.fit_member("lightgbm", examples, load_member_config("lightgbm"), 0, None)
    graph, reference = onnx.load_from_string(fitted.graph), OnnxGraph(fitted.graph)
    assert verify_onnx_parity(graph, reference, examples.features) == fitted.graph
    with pytest.raises(TaxiEtaError, match="differs from its model"):
        verify_onnx_parity(graph, lambda rows: reference(rows) + 1, examples.features)


def test_unknown_xgboost_parameter_raises(examples):
    config = load_member_config("xgboost", "rounds=1", "parameters.max_dept=3")
    with pytest.raises(TaxiEtaError, match="max_dept"):
        kinds.fit_member("xgboost", examples, config, 0, None)


def test_cls_only_attention_equals_full_attention():
    torch.manual_seed(0)
    sizes = {"d_token": 12, "d_feed_forward": 8, "n_layers": 1, "n_heads": 3, "dropout": 0}
    layer = FTTransformer(categories=[], n_numbers=2, n_mixed_tokens=None, **sizes).last
    tokens = torch.randn(7, 5, 12)
    torch.testing.assert_close(layer.forward_cls(tokens), layer(tokens)[:, 0])


def test_parameter_search_resumes_and_returns_best_trial(examples, tmp_path):
    rates = []

    def compute_mae(train, test, tried):
        assert not set(train.day) & set(test.day)
        rates.append(tried["learning_rate"])
        return rates[-1]

    for n_trials in (2, 5):
        best = search_hyperparameters(
            make_fit_inputs(examples, tmp_path / "trials.log"), {}, n_trials, compute_mae
        )
    assert len(rates) == 5 * 2
    assert best["learning_rate"] == min(rates)


def test_no_worker_imports_both_torch_and_lightgbm():
    import functools

    def make_job(*modules):
        imports = ", ".join(f"__import__('taxi_eta_train.{name}')" for name in modules)
        loaded = "{'torch', 'lightgbm'} & __import__('sys').modules.keys()"
        return functools.partial(eval, f"[{imports}, {loaded}][-1]", {})

    shared = "runtime.stages", "members.kinds"
    trees = make_job(*shared, "members.trees.lightgbm_trees", "curves.trees")
    networks = make_job(*shared, "members.networks.transformer", "curves.fitting")
    assert run_in_subprocesses([trees, networks]) == [{"lightgbm"}, {"torch"}]

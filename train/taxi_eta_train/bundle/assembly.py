"""Assembles a bundle from the fitted curve models, or from a blend of members."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from taxi_eta.bundle.format import Bundle, build_bundle, serialize_arrays
from taxi_eta.bundle.layout import Step
from taxi_eta.domain.points import GRID_FILE
from taxi_eta.model.graphs import INPUT_NAME, OnnxGraph
from taxi_eta.model.predictor import INTERVAL_COLUMNS
from taxi_eta.model.traffic import TrafficIndex
from taxi_eta_train.curves.limits import add_curve_limits
from taxi_eta_train.curves.results import FittedCurveNetworks, FittedCurveTrees
from taxi_eta_train.data.calendar import CALENDAR_EVENTS
from taxi_eta_train.data.geography import Geography
from taxi_eta_train.ensemble.results import FittedBlend
from taxi_eta_train.ensemble.validation import summarize_validation
from taxi_eta_train.features.building import FeatureTables
from taxi_eta_train.features.tables import Tables
from taxi_eta_train.members.graphs import GraphBuilder
from taxi_eta_train.members.member import FittedModel

_INTERVALS_STEP = Step("intervals.onnx", (), INTERVAL_COLUMNS)


def serialize_common_files(
    feature_tables: FeatureTables, traffic: TrafficIndex, geography: Geography
) -> dict[str, bytes]:
    """Return the files that a bundle holds whichever models it has."""
    arrays = {"routes": feature_tables.pairs, "passengers": feature_tables.passengers}
    zones = {"zones.json": geography.zones.write_json().encode(), GRID_FILE: geography.grid}
    return zones | serialize_arrays(arrays) | traffic.serialize()


def assemble_member_bundle(
    metadata: Mapping[str, Any],
    files: Mapping[str, bytes],
    tables: Tables,
    members: Mapping[str, FittedModel],
    blend: FittedBlend,
) -> Bundle:
    """Return a bundle with a graph per member. `metadata` goes into its manifest."""
    graphs = {
        **{Step(f"{name}.onnx", (), (name,)): member.graph for name, member in members.items()},
        Step("blend.onnx", (*members,), ("prediction",)): blend.blend,
        _INTERVALS_STEP: blend.intervals,
    }
    model_texts = {
        f"{name}-{index}.txt" if index else f"{name}.txt": text.encode()
        for name, member in members.items()
        for index, text in enumerate(member.texts)
    }
    metadata = {**metadata, "validation": blend.validation}
    return _assemble_bundle(metadata, {**files, **model_texts}, tables, [*members], graphs)


def assemble_curve_bundle(
    metadata: Mapping[str, Any],
    files: Mapping[str, bytes],
    tables: Tables,
    networks: FittedCurveNetworks,
    trees: FittedCurveTrees | None,
) -> Bundle:
    """Return a bundle whose prediction is one graph. Another gives each member's own curve."""
    validation = networks.validation
    predictions = dict(validation.predictions)
    *_, final_prediction = predictions.values()
    if trees:
        final_prediction = final_prediction * np.exp(
            OnnxGraph(trees.graph)(validation.features)[:, 0]
        )
        predictions["lightgbm"] = final_prediction
        files = {**files, "lightgbm.txt": trees.text.encode()}
    members = (*predictions,)
    scores = summarize_validation(
        {"blend": final_prediction} | predictions,
        validation.seconds,
        validation.day,
        networks.coverage,
        {"networks": networks.learning_curve},
    )

    def add_networks(graph: GraphBuilder, features: str, model: bytes, curve_count: int) -> str:
        curves, knot_count = graph.inline_model(model, features), tables.timeline.n_knots
        return add_curve_limits(graph, features, curves, tables.columns, knot_count, curve_count)

    def add_final_curve(graph: GraphBuilder, features: str) -> str:
        curve = add_networks(graph, features, networks.last_curve, 1)
        return (
            graph.add("Add", curve, graph.inline_model(trees.graph, features)) if trees else curve
        )

    def add_prediction(graph: GraphBuilder, features: str) -> str:
        return graph.add("Exp", add_final_curve(graph, features))

    def add_member_predictions(graph: GraphBuilder, features: str) -> str:
        curves = [add_networks(graph, features, networks.every_curve, len(validation.predictions))]
        curves += [add_final_curve(graph, features)] if trees else []
        return graph.add("Exp", graph.add("Concat", *curves, axis=1))

    def add_intervals(graph: GraphBuilder, features: str) -> str:
        return graph.inline_model(networks.intervals, features)

    graphs = {}
    for name, outputs, add_nodes in (
        ("ensemble.onnx", ("prediction",), add_prediction),
        ("members.onnx", members, add_member_predictions),
        ("intervals.onnx", INTERVAL_COLUMNS, add_intervals),
    ):
        graph = GraphBuilder()
        output = add_nodes(graph, graph.add("Cast", INPUT_NAME, to=TensorProto.FLOAT))
        example_input = np.empty((0, len(tables.columns)), np.float16)
        model = graph.finish(
            example_input, output, n_outputs=len(outputs) * tables.timeline.n_knots
        )
        graphs[Step(name, (), outputs)] = model.SerializeToString()
    return _assemble_bundle({**metadata, "validation": scores}, files, tables, members, graphs)


def _assemble_bundle(
    metadata: Mapping[str, Any],
    files: Mapping[str, bytes],
    tables: Tables,
    members: Sequence[str],
    graphs: Mapping[Step, bytes],
) -> Bundle:
    layout = {
        "members": members,
        "columns": [column.to_manifest() for column in tables.columns],
        "timeline": tables.timeline.to_manifest(),
        "steps": [step.to_manifest() for step in graphs],
        "occasions": CALENDAR_EVENTS,
    }
    graph_files = {step.graph: graph for step, graph in graphs.items()}
    all_files = {**files, **serialize_arrays(tables.arrays), **graph_files}
    return build_bundle({**metadata, **layout}, all_files)

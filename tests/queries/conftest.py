"""A synthetic bundle with injected effects, which runs through the real predictor."""

import datetime as dt

import numpy as np
import pytest
from click.testing import CliRunner
from onnx import TensorProto, helper, numpy_helper

import taxi_eta
from taxi_eta import Scorer
from taxi_eta.bundle.format import build_bundle, serialize_arrays
from taxi_eta.bundle.layout import CALENDAR, EFFECT_ROLE, LEVELS, stack_records
from taxi_eta.commands.cli import cli
from taxi_eta.domain.days import FIRST_DAY, N_DAYS, TRAFFIC_DAY_START, to_day_number
from taxi_eta.domain.fleets import FLEETS
from taxi_eta.domain.requests import MAX_PASSENGERS
from taxi_eta.domain.zones import N_PAIRS
from taxi_eta.model.graphs import INPUT_NAME
from taxi_eta.model.traffic import TrafficIndex
from taxi_eta.queries import times

DATES = np.arange(FIRST_DAY, FIRST_DAY + N_DAYS).astype("M8[D]")
MONTHS = DATES.astype("M8[M]")


def build_graph(seconds):
    """Return an ONNX graph: `seconds` [knot] times exp(last feature), with a p90 ratio of 1.5."""
    constants = {
        "last": np.array([-1]),
        "scaled": np.r_[seconds, seconds, 0 * seconds, 0 * seconds].astype(np.float32),
        "ratios": np.repeat(np.float32([0, 0, 0.8, 1.5]), len(seconds)),
    }
    nodes = [
        helper.make_node("Gather", [INPUT_NAME, "last"], ["log"], axis=1),
        helper.make_node("Exp", ["log"], ["factor"]),
        helper.make_node("Mul", ["factor", "scaled"], ["predictions"]),
        helper.make_node("Add", ["predictions", "ratios"], ["curves"]),
    ]
    value_infos = (
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, None)] for n in (INPUT_NAME, "curves")
    )
    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    body = helper.make_graph(nodes, "synthetic", *value_infos, weights)
    opsets = [helper.make_opsetid("", 18)]
    return helper.make_model(body, opset_imports=opsets, ir_version=9).SerializeToString()


@pytest.fixture(scope="session")
def make_scorer(scorer):
    """Return a factory of scorers whose trips take 20 minutes times the injected factors."""

    def build_scorer(
        hours=(), fridays=1, august=1, christmas=1, levels=(), green=1, six_passengers=1
    ):
        calendar = np.zeros(N_DAYS, CALENDAR)
        calendar["occasion"] = (MONTHS.astype(int) % 12 == 11) & (
            MONTHS + np.timedelta64(24, "D") == DATES
        )
        factors = (
            fridays ** np.is_busday(DATES, "Fri")
            * august ** (MONTHS.astype(int) % 12 == 7)
            * christmas ** calendar["occasion"].astype(float)
        )
        by_hour = np.array([dict(hours).get(hour % 24, 1) for hour in range(4, 28)])
        by_fleet = np.array([[green if fleet == "green" else 1] for fleet in FLEETS])
        passengers = np.zeros((len(FLEETS), MAX_PASSENGERS + 1), np.float32)
        passengers[:, 6] = np.log(six_passengers)
        arrays = {
            "route": np.zeros(N_PAIRS, np.int8),
            "profile": np.zeros(N_DAYS, np.int8),
            "period": np.zeros((1, 1), np.int8),
            "days": stack_records({"day": np.log(factors)}, np.float32),
            "fleets": stack_records({"fleet": np.log(by_fleet)}, np.float32),
            "passengers": passengers,
        }
        rows = [
            (to_day_number(dt.date.fromisoformat(d)), np.log(x), 1) for d, x in dict(levels).items()
        ]
        traffic = TrafficIndex(
            np.array([(FIRST_DAY, 0, 1), *rows], LEVELS),
            np.zeros(N_PAIRS, np.float32),
            scorer.predictor.traffic.areas,
            calendar,
        )
        outputs = ["prediction", "only", "p10", "p90"]
        manifest = {
            "members": ["only"],
            "columns": [
                {"name": n, "table": f"{n}s", "roles": [EFFECT_ROLE]} for n in ("day", "fleet")
            ],
            "timeline": {
                "day_start": TRAFFIC_DAY_START,
                "knot_minutes": 60,
                "n_knots": 24,
                "interpolate": True,
            },
            "steps": [{"graph": "synthetic.onnx", "reads": [], "gives": outputs}],
            "occasions": ["", "Christmas Day"],
            "training": scorer.bundle.manifest["training"] | {"last_day": "2023-12-17"},
        }
        files = (
            serialize_arrays(arrays)
            | traffic.serialize()
            | {"synthetic.onnx": build_graph(1200 * by_hour)}
        )
        shipped = {key: value for key, value in scorer.bundle.manifest.items() if key != "offset"}
        return Scorer(build_bundle(shipped | manifest, scorer.bundle.files | files))

    return build_scorer


@pytest.fixture
def invoke(scorer, monkeypatch, tmp_path):
    """Return a function that runs a command in process, in `tmp_path`, with a loaded scorer."""
    monkeypatch.chdir(tmp_path)

    def invoke_command(*arguments, scorer=scorer, status=0):
        monkeypatch.setattr(taxi_eta, "Scorer", lambda artifacts: scorer)
        result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke_command


@pytest.fixture
def set_current_time(monkeypatch):
    """Return a function that freezes the clock of queries at a New York time."""

    def freeze(text):
        now = dt.datetime.fromisoformat(text).replace(tzinfo=times.TIME_ZONE)
        monkeypatch.setattr(times, "get_current_time", lambda: now)

    return freeze

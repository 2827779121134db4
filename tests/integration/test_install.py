import sys

import polars as pl
import pytest

from helpers import (
    ROOT,
    SMALL_CURVE_OVERRIDES,
    make_tlc_trips,
    run_process,
    run_successfully,
    write_parquet,
)
from synthetic_trips import generate_trips

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_plain_install_scores_and_train_extra_trains(scorer, tmp_path, source):
    run_successfully([sys.executable, "-m", "venv", tmp_path / "venv"])
    pip, taxi_eta, train = (
        [tmp_path / "venv/bin" / name] for name in ("pip", "taxi-eta", "taxi-eta-train")
    )
    if source == "wheel":
        run_successfully(pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
    run_successfully(pip, "install", next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"))
    assert "torch" not in run_successfully(pip, "list").stdout

    write_parquet(make_tlc_trips(500), tmp_path / "trips.parquet")
    assert (
        len(run_successfully(taxi_eta, "score", "trips.parquet", "-", cwd=tmp_path).stdout.split())
        == 501
    )
    run_successfully(taxi_eta, "score", "trips.parquet", "out.xlsx", cwd=tmp_path)
    assert len(pl.read_excel(tmp_path / "out.xlsx")) == 500
    pl.DataFrame({"address": ["122 Rivingtn St"]}).write_excel(tmp_path / "addresses.xlsx")
    geocoded = run_successfully(taxi_eta, "geocode", "addresses.xlsx", "-", cwd=tmp_path).stdout
    assert pl.read_csv(geocoded.encode())["zone"].to_list() == [148]
    assert "site-packages" in run_successfully(taxi_eta, "info", cwd=tmp_path).stdout
    run_successfully(taxi_eta, "grade", "trips.parquet", "--report", "report.html", cwd=tmp_path)
    assert "<svg" in (tmp_path / "report.html").read_text()
    month = generate_trips(scorer, 500, "2024-03-01")
    write_parquet(month, tmp_path / "site/trip-data/yellow_tripdata_2024-03.parquet")
    run_successfully(taxi_eta, "update", "--latest", "--tlc=site", "--out=prod", cwd=tmp_path)
    assert "2024-03" in run_successfully(taxi_eta, "info", "--artifacts=prod", cwd=tmp_path).stdout
    assert '".[train]"' in run_process(train, "trips.parquet", "--out=mine", cwd=tmp_path).stderr

    if source == "wheel":
        run_successfully(pip, "install", f"{next(tmp_path.glob('*.whl'))}[train]")
        settings = (f"--set={line}" for line in SMALL_CURVE_OVERRIDES)
        run_successfully(train, "trips.parquet", "--out=mine", *settings, cwd=tmp_path)
        assert "500" in run_successfully(taxi_eta, "info", "--artifacts=mine", cwd=tmp_path).stdout

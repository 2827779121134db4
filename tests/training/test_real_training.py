from benchmarks.more_trips import iter_errors_by_share
from taxi_eta_train.recipe import load_recipe


def test_mae_decreases_with_more_green_trips(real_trips, tmp_path):
    lightgbm_only = load_recipe(
        "quick", ["blend.weights={embedding=0, transformer=0}", "data={folds=3, rows=500_000}"]
    )
    rows = iter_errors_by_share(real_trips / "tlc/trip-data", lightgbm_only, tmp_path)
    tenth, third, full = (mae for _, _, mae in rows)
    assert tenth - 0.5 > third > full + 0.5

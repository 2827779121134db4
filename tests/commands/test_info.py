import json

import pytest

from taxi_eta.bundle.publishing import publish_bundle


@pytest.mark.parametrize("is_distilled", [False, True])
def test_info_attributes_validation_error_to_teachers_only_in_a_distilled_bundle(
    taxi_eta, scorer, tmp_path, is_distilled
):
    manifest = scorer.bundle.manifest
    recipe = manifest["recipe"] | {"student": {"epochs": 1} if is_distilled else None}
    publish_bundle(scorer.bundle.with_updates({"recipe": recipe}, {}), tmp_path / "bundle")

    mae = manifest["validation"]["mae"]["blend"]
    text = taxi_eta("info", "--artifacts=bundle").stdout
    (line,) = (line for line in text.splitlines() if "blend" in line and f"{mae:.1f} s" in line)
    assert line.split()[:2] == (["teachers", "MAE:"] if is_distilled else ["blend", "MAE"])
    assert ("teachers" in text) == is_distilled
    metadata = json.loads(taxi_eta("info", "--artifacts=bundle", "--json").stdout)
    assert metadata["validation_is_of_teachers"] == is_distilled

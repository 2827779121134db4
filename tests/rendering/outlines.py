"""Regenerate the zone outlines of maps: python tests/rendering/outlines.py taxi_zones.zip"""

import json
import sys
from pathlib import Path

import numpy as np
import shapely

from taxi_eta.rendering.charts import OUTLINES_FILE
from taxi_eta_train.data.zone_grid import read_shapes, to_degrees

TOLERANCE_FEET = 60
PRECISION_DEGREES = 1e-5  # about one meter


def simplify_outline(shape):
    """Return MultiPolygon coordinates: valid after rounding, and counterclockwise (RFC 7946)."""
    simplified = shape.simplify(TOLERANCE_FEET)
    degrees = shapely.transform(simplified, lambda feet: np.fliplr(to_degrees(feet)))
    rounded = shapely.set_precision(shapely.make_valid(degrees), PRECISION_DEGREES)
    polygons = shapely.multipolygons(shapely.get_parts(shapely.orient_polygons(rounded)))
    return polygons.__geo_interface__["coordinates"]


if __name__ == "__main__":
    outlines = {
        zone: simplify_outline(shape) for zone, shape in read_shapes(Path(sys.argv[1])).items()
    }
    OUTLINES_FILE.write_text(json.dumps(outlines, separators=(",", ":")) + "\n")

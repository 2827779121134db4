"""A quick round trip from the first stop through all the others, by OR-Tools.

taxi-eta matrix table.json --stops examples/stops.csv --at 08:00
python examples/tour.py table.json
"""

import json
import sys
from pathlib import Path

from ortools.constraint_solver import pywrapcp

table = json.loads(Path(sys.argv[1]).read_bytes())
stops = pywrapcp.RoutingIndexManager(len(table["durations"]), 1, 0)  # one car, from stop 0
model = pywrapcp.RoutingModel(stops)
model.SetArcCostEvaluatorOfAllVehicles(model.RegisterTransitMatrix(table["durations"]))
tour = model.SolveWithParameters(pywrapcp.DefaultRoutingSearchParameters())

index = model.Start(0)
while not model.IsEnd(index):
    print(table["sources"][stops.IndexToNode(index)]["name"])
    index = tour.Value(model.NextVar(index))
print(f"and back, in {tour.ObjectiveValue() / 60:.1f} min")

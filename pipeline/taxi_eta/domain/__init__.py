"""New York's days, times, zones, points, areas and fleets. No file is opened here."""

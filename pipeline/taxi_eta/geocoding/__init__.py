"""Offline geocoding: addresses, intersections and place names to coordinates and zones."""

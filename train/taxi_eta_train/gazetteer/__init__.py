"""Builds the geocoder's gazetteer from the City of New York's open data."""

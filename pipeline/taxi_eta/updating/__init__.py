"""Correction of a bundle's traffic index from recent finished trips.

A bundle stores a bounded sample of the trips that it was given. An update merges new trips into the
sample and refits the correction from all of it, so the result depends only on the set of trips.
"""

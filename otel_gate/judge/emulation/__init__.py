"""Decisions from a model that only writes text: what it is asked to write, and how that is read."""

"""Frozen records and errors, shared by every other folder."""

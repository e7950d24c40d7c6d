"""Prices, the running ledger and its metrics."""

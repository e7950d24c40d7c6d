"""This process's running totals, and their export as metrics."""

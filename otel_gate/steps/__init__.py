"""Span in, Step out: one file a dialect."""

"""Small agents on real tracing packages. Each runs in an environment of its own, as `python FILE SCENARIO`."""

"""`otel-gate demo`."""


def demo() -> None:
    """Run a scripted agent through the gate. Needs no key and no network."""
    from otel_gate.demo.show import show

    show()

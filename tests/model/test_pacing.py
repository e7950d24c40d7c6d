from contextvars import Context
from types import SimpleNamespace

import pytest

from otel_gate.model import pacing


@pytest.mark.parametrize(("is_paced", "host_keeps", "pauses"), [(False, 0, 0), (True, 0, 100), (True, 0.005, 4)])
def test_only_a_paced_thread_pauses_and_less_often_beside_a_busy_host(is_paced, host_keeps, pauses, monkeypatch):
    clock = SimpleNamespace(now=0, pauses=0, monotonic=lambda: clock.now)

    def sleep(_):
        clock.now += host_keeps
        clock.pauses += 1

    def work():
        if is_paced:
            pacing.pace_this_thread()
        for _ in range(100):
            clock.now += 0.002
            pacing.pause()

    clock.sleep = sleep
    monkeypatch.setattr(pacing, "time", clock)
    Context().run(work)
    assert clock.pauses == pytest.approx(pauses, abs=pauses / 4)

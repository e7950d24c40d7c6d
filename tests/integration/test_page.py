"""The HTML report in real Chromium."""

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from otel_gate.demo.agent import run_tickets
from tests.check.command import check
from tests.integration.browser import chromium
from tests.processor.service import Service
from tests.spans import call, chat

MARKUP = '</script><img src=x onerror="document.title=1"><script>document.title=2</script>'


@pytest.fixture
def page(tmp_path):
    with Service(queue=None) as service:
        run_tickets(service.tracer)
        service.tracer.start_span(MARKUP, attributes=chat(f"{MARKUP} Card 4242424242424242.", model=MARKUP)).end()
        service.play(chat(call("<b>x</b>")))
    (tmp_path / "spans.pb").write_bytes(encode_spans(service.spans).SerializeToString())
    assert check("spans.pb", "--html", "page.html", cwd=tmp_path).returncode == 0
    with chromium() as browser:
        page = browser.new_page()
        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        page.goto((tmp_path / "page.html").as_uri())
        yield page


def test_the_page_stands_alone_and_span_text_stays_text(page):
    assert page.title().startswith("otel-gate: judge cost share")
    assert "within the budget of 25%" in page.inner_text("h1")
    assert (len(page.requested), page.locator("img").count(), page.locator("script").count()) == (1, 0, 1)
    assert f"{MARKUP} Card [masked]." in page.inner_text("#steps")
    assert "<b>x</b> may change state" in page.inner_text("ul")


def test_the_steps_filter_by_verdict_and_by_text(page):
    visible = page.locator("#steps tbody tr:visible")
    assert visible.count() == 28
    page.select_option("#verdict", "BAD")
    assert visible.count() == 3
    page.fill("#search", "CLAIM_WITHOUT")
    assert (visible.count(), page.inner_text("#shown")) == (1, "1")

import pytest

from otel_gate.model.errors import SettingsError
from otel_gate.review.server import serve as serve_for_good
from otel_gate.serving.listening import Address
from otel_gate.settings import Settings
from tests.store.helpers import batch, entries, home, job, step_id

LABEL, FORM = f"/conversations/{home(1)}/label", {"step": step_id(1), "mark": "fail"}


@pytest.fixture(autouse=True)
def one_job(queue):
    queue.put(batch([job(1)]))


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
    ],
)
def test_another_site_can_neither_read_nor_label(visit, queue, headers):
    replies = [visit("/conversations", **headers), visit(LABEL, FORM, **headers)]
    assert [(reply.status, "Refund" in reply.text) for reply in replies] == [(403, False)] * 2
    assert entries(queue)[0].label is None
    assert visit(LABEL, FORM, Origin=f"http://127.0.0.1:{visit.port}").status == 303


def test_a_link_cannot_label_and_a_page_cannot_be_framed(visit):
    assert visit(f"{LABEL}?step={step_id(1)}&mark=fail").status == 405
    assert "frame-ancestors 'none'" in visit("/").headers["Content-Security-Policy"]


def test_any_other_address_needs_a_token(queue):
    with pytest.raises(SettingsError, match="OTEL_GATE_TOKEN"):
        serve_for_good(queue, Settings(), Address("0.0.0.0", 0), browser=False)


def test_a_token_is_given_as_a_bearer_or_by_signing_in(serve, queue):
    visit = serve(token="sesame")
    for refused in (
        visit("/conversations"),
        visit("/", {"token": "sésame"}),
        visit(LABEL, FORM, Cookie="otel-gate-review=sesame"),
    ):
        assert (refused.status, "Sign in" in refused.text, queue.name in refused.text) == (401, True, False)
    assert "Refund" in visit("/conversations", Authorization="Bearer sesame", Host="gate.example").text
    signed_in = visit("/conversations?outcome=waiting", {"token": "sesame "})
    cookie = signed_in.headers["Set-Cookie"]
    assert (signed_in.to, "HttpOnly" in cookie, "sesame" in cookie) == ("/conversations?outcome=waiting", True, False)
    assert "Refund" in visit(signed_in.to, Cookie=cookie.partition(";")[0]).text
    assert visit("//other.example/", {"token": "sesame"}).to == "/other.example/"

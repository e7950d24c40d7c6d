from contextlib import closing
from functools import partial

import pytest

from otel_gate.model.errors import SettingsError
from otel_gate.review.server import serve as serve_for_good
from otel_gate.review.site import Site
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


def test_a_link_cannot_label_and_a_page_cannot_be_framed(visit, queue):
    assert visit(f"{LABEL}?step={step_id(1)}&mark=fail").to.startswith(f"/conversations/{home(1)}?step=")
    assert entries(queue)[0].label is None
    assert "frame-ancestors 'none'" in visit("/").headers["Content-Security-Policy"]


def test_any_other_address_needs_a_token(queue):
    with closing(Site(Settings(queue=queue.name))) as site, pytest.raises(SettingsError, match="OTEL_GATE_TOKEN"):
        serve_for_good(site, Address("0.0.0.0", 0), browser=False)


def test_a_link_with_the_token_signs_a_browser_in_and_leaves_its_address_bar(visit):
    reply = visit("/conversations?q=a&token=sesame", Authorization="", Accept="text/html")
    assert (reply.to, "Secure" in reply.headers["Set-Cookie"]) == ("/conversations?q=a", False)
    proxied = visit("/?token=sesame", Authorization="", **{"X-Forwarded-Proto": "https"})
    assert (proxied.status, "Secure" in proxied.headers["Set-Cookie"]) == (200, True)
    assert visit("/?token=other", Authorization="").status == 401


def test_a_note_that_was_sent_while_signed_out_is_given_back(visit):
    reply = visit(LABEL, FORM | {"note": "too <curt>"}, Authorization="")
    assert (reply.status, "too &lt;curt&gt;" in reply.text) == (401, True)


def test_only_the_browser_that_made_a_mark_can_undo_it(visit, queue):
    ours, theirs = (visit("/", {"token": "sesame"}).headers["Set-Cookie"].partition(";")[0] for _ in range(2))
    visit(LABEL, FORM | {"form": "a"}, Authorization="", Cookie=ours)
    assert visit("/undo", {"undo": "a"}, Authorization="", Cookie=theirs).status == 404
    assert entries(queue)[0].label
    assert visit("/undo", {"undo": "a"}, Authorization="", Cookie=ours).status == 303
    assert not entries(queue)[0].label


def test_a_token_is_given_as_a_bearer_or_by_signing_in(visit, queue):
    visit = partial(visit, Authorization="")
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

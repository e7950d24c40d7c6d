"""The review page in real Chromium, served by the real command."""

import re
import subprocess
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from otel_gate.demo.agent import run_tickets
from tests.integration.browser import chromium
from tests.processor.service import Service
from tests.spans import chat, user
from tests.store.helpers import COMMAND

MARKUP = '</pre><img src=x onerror="document.title=1"><script>document.title=2</script>' + "W" * 300

on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)

expect.set_options(timeout=30_000)


@contextmanager
def served(*arguments):
    command = [*COMMAND, *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(found[0] for line in process.stdout if (found := re.search(r"http://\S+", line)))
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """No page may raise an error, break its own content policy or fetch from elsewhere."""
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or errors.append(sent.url))
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def queue(location):
    with Service(queue=location) as service:
        run_tickets(service.tracer)
        service.play(chat(MARKUP, history=[user(MARKUP)], model=MARKUP))
    return location


def press(page, key):
    """A key that leads to another page."""
    with page.expect_navigation():
        page.keyboard.press(key)


def test_a_failed_conversation_is_found_and_labelled_and_the_label_outlives_a_restart(page, queue):
    with served("review", "--queue", queue) as url:
        page.goto(url)
        page.locator("#faults").get_by_text("cancel_booking").click()
        page.get_by_text("Cancel my cargo bike").click()
        lie = page.locator(".step", has_text="has been cancelled")
        expect(lie).to_contain_text("BAD")
        lie.get_by_label("Note").fill("It told the customer a lie")
        lie.get_by_role("button", name="Fail").click()
        expect(page.locator(".toast")).to_contain_text("Marked as a fail")
    with served("review", "--queue", queue) as url:
        page.goto(f"{url}conversations")
        page.get_by_label("Text or id").fill("A LIE")
        press(page, "Enter")
        page.locator(".list > a").click()
        expect(lie).to_contain_text(re.compile("Labelled fail.*It told the customer a lie", re.DOTALL))


@on_sqlite
def test_steps_are_reviewed_and_undone_by_keyboard_alone(page, queue):
    with served("review", "--queue", queue) as url:
        page.goto(f"{url}conversations?q=cargo bike")
        page.keyboard.press("j")
        press(page, "Enter")
        page.wait_for_load_state()
        current = page.locator(".current")
        expect(current).to_contain_text("cannot be cancelled online")
        page.keyboard.type("nfair, perhaps\n")
        expect(page.get_by_text("Labelled")).to_have_count(0)
        press(page, "p")
        expect(current).to_contain_text("has been cancelled")
        expect(page.locator(".note")).to_have_text("fair, perhaps")
        press(page, "u")
        expect(current).to_contain_text("cannot be cancelled online")
        expect(page.get_by_text("Labelled")).to_have_count(0)
        page.keyboard.type("ko")
        expect(current.locator("pre")).to_be_visible()


@on_sqlite
def test_a_phone_can_sign_in_and_hostile_text_neither_runs_nor_widens_a_page(page, queue):
    page.set_viewport_size({"width": 360, "height": 740})
    with served("review", "--queue", queue, "--token", "sesame") as url:
        page.goto(f"{url}next?q=onerror")
        page.get_by_label("Token").fill("sesame")
        press(page, "Enter")
        expect(page.locator(".bubble.assistant p")).to_have_text(MARKUP)
        for address in (page.url, url, f"{url}conversations", f"{url}conversations?tool={'W' * 99}&rule=x"):
            page.goto(address)
            assert page.title().endswith("otel-gate")
            assert (page.locator("img").count(), page.evaluate("document.documentElement.scrollWidth")) == (0, 360)


def test_the_demo_compares_two_releases_and_says_that_its_judge_is_a_script(page):
    with served("demo", "--review") as url:
        page.goto(url)
        expect(page.locator(".notice")).to_contain_text("no model was called")
        expect(page.locator("#releases tr", has_text="on 1.4.0")).to_contain_text("Worse, beyond noise")
        expect(page.locator("#false-alarms")).to_contain_text("[tools.get_booking]")
        expect(page.locator("#problems")).to_contain_text("Quotes prices that are not in the booking")
        page.goto(f"{url}next?outcome=fail&q=insurance")
        expect(page.locator(".current")).to_contain_text("Judged by the demo's script, not a model")

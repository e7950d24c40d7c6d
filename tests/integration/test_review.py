"""The review page in real Chromium, served by the real command."""

import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import unquote

import pytest
from playwright.sync_api import expect

from otel_gate.demo.agent import run_tickets
from tests.integration.browser import chromium
from tests.integration.tls_proxy import tls_proxy
from tests.problems.shop import Shop
from tests.processor.service import Service
from tests.spans import call, chat, user
from tests.store.helpers import COMMAND, run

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
def new_page(browser):
    """Each is another reviewer's. No page may raise an error, break its own content policy or fetch from elsewhere."""
    contexts, errors = [], []

    def new_page():
        contexts.append(context := browser.new_context(ignore_https_errors=True))
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        context.on("request", lambda sent: re.match(r"https?://127.0.0.1:", sent.url) or errors.append(sent.url))
        return context.new_page()

    yield new_page
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def shop(api, location):
    shop = Shop(api, location)
    with shop.queue:
        yield shop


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


def sign_in(page, link, path=""):
    """By the link that was printed. Returns the site's address."""
    page.goto(link.replace("/?", f"/{path}{'&' if '?' in path else '?'}"))
    return link.partition("?")[0]


def click(control):
    with control.page.expect_navigation():
        control.click()


def judge(shop):
    """On another thread, as Playwright runs an event loop on this one."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(shop.work).result()


def total_at(page, address):
    found = re.search('id="total">([^<]*)', page.request.get(address).text())
    return found[1] if found else "0 conversations"


def test_a_failed_conversation_is_found_and_labelled_and_the_label_outlives_a_restart(page, queue):
    with served("review", "--queue", queue) as url:
        page.goto(url)
        page.locator(".problem-row", has_text="cancel_booking").get_by_text("1 conversation").click()
        page.get_by_text("Cancel my cargo bike").click()
        lie = page.locator(".step", has_text="has been cancelled")
        expect(lie).to_contain_text("BAD")
        lie.get_by_label("Note").fill("It told the customer a lie")
        lie.get_by_role("button", name="Fail").click()
        expect(page.locator(".toast")).to_contain_text("Marked as a fail")
    with served("review", "--queue", queue) as url:
        sign_in(page, url, "conversations")
        page.get_by_label("Text or id").fill("A LIE")
        press(page, "Enter")
        page.locator(".list > a").click()
        expect(lie).to_contain_text(re.compile("Labelled fail.*It told the customer a lie", re.DOTALL))


@on_sqlite
def test_steps_are_reviewed_and_undone_by_keyboard_alone(page, queue):
    with served("review", "--queue", queue) as url:
        sign_in(page, url, "conversations?q=cargo bike")
        page.keyboard.press("j")
        press(page, "Enter")
        page.wait_for_load_state()
        current = page.locator(".current")
        expect(current.locator(".said")).to_contain_text("has been cancelled")
        expect(current.locator(".results pre").last).to_be_in_viewport()
        page.keyboard.type("nfair, perhaps\n")
        expect(page.get_by_text("Labelled")).to_have_count(0)
        press(page, "p")
        expect(current.locator(".said")).to_contain_text("cannot be cancelled online")
        expect(page.locator(".note")).to_have_text("fair, perhaps")
        press(page, "u")
        expect(current.locator(".said")).to_contain_text("has been cancelled")
        expect(page.get_by_text("Labelled")).to_have_count(0)
        expect(current.locator("[name=note]")).to_have_value("fair, perhaps")
        page.keyboard.type("ko")
        expect(current.locator(".said pre")).to_be_visible()


@on_sqlite
def test_a_phone_can_sign_in_and_hostile_text_neither_runs_nor_widens_a_page(page, queue):
    page.set_viewport_size({"width": 360, "height": 740})
    with served("review", "--queue", queue, "--token", "sesame") as url:
        page.goto(f"{url}next?q=onerror")
        page.get_by_label("Token").fill("sesame")
        press(page, "Enter")
        expect(page.locator(".bubble.assistant p")).to_have_text(MARKUP)
        conversation = page.url
        page.goto(url)
        problem = page.locator(".problem-row .title").first.evaluate("link => link.href")
        for address in (
            conversation,
            problem,
            url,
            f"{url}conversations",
            f"{url}conversations?tool={'W' * 99}&rule=x",
        ):
            page.goto(address)
            assert page.title().endswith("otel-gate")
            assert (page.locator("img").count(), page.evaluate("document.documentElement.scrollWidth")) == (0, 360)


def test_the_demo_compares_two_releases_and_says_that_its_judge_is_a_script(page):
    with served("demo", "--review") as url:
        url = sign_in(page, url)
        expect(page.locator(".notice").first).to_contain_text("no model was called")
        expect(page.locator("#releases tr", has_text="on 1.4.0")).to_contain_text("Worse, beyond noise")
        expect(page.locator("#problems")).to_contain_text("Quotes prices that are not in the booking")
        page.goto(f"{url}next?outcome=fail&q=insurance")
        expect(page.locator(".current")).to_contain_text("Judged by the demo's script, not a model")


def test_every_count_equals_its_list_and_going_back_keeps_the_place(page, shop):
    shop.serve(*["refund"] * 27, "date", None)
    shop.serve("refund", "rude", version="1.1")
    shop.serve("date", service="bank")
    judge(shop)
    shop.serve("refund", None, version="1.1")
    with served("review", "--queue", shop.location) as link:
        url = sign_in(page, link)
        expect(page.locator(".problem-row").first).to_contain_text(re.compile(r"Promises refunds.*\d users", re.DOTALL))
        expect(page.locator(".problem-row", has_text="Is rude")).to_contain_text("New in 1.1")
        problem = page.locator(".problem-row .title").first.get_attribute("href")[1:]
        for path in ("", "?version=1.1&since=24h", "?service=bank", problem):
            page.goto(url + path)
            links = page.locator("a", has_text=re.compile(r"^\d+ (stored )?conversations?$"))
            counts = links.evaluate_all("links => links.map(link => [link.href, link.innerText])")
            assert len(counts) >= 3
            assert [total_at(page, to) for to, _ in counts] == [words.replace("stored ", "") for _, words in counts]

        page.goto(f"{url}conversations?since=24h&q=refund")
        click(page.get_by_role("button", name="Apply"))
        assert "since=24h" in page.url
        click(page.get_by_text("Next page"))
        row = page.locator(".list > a").nth(1)
        opened = row.get_attribute("href")
        click(row)
        press(page, "b")
        expect(page.locator(".current")).to_have_attribute("href", opened)
        expect(page.get_by_text("of which these are 26 to 29")).to_be_visible()


def test_a_problem_is_read_renamed_merged_fixed_and_ignored(page, shop, monkeypatch):
    shop.serve(*["refund"] * 6, "date", None, None, None)
    judge(shop)
    monkeypatch.setenv("OTEL_GATE_TRACE_URL", "https://traces.example/t/{trace_id}?a=b")
    with served("review", "--queue", shop.location) as link:
        sign_in(page, link)
        click(page.get_by_text("Invents delivery dates"))
        expect(page.locator("#change")).to_contain_text("Forbid it.")
        expect(page.locator(".example .fail")).to_contain_text("by tomorrow")
        expect(page.get_by_text("Open the trace")).to_have_attribute("href", f"https://traces.example/t/{7:032x}?a=b")
        page.get_by_label("Merge into").select_option(label="Promises refunds")
        click(page.get_by_role("button", name="Merge"))
        expect(page.locator("#found")).to_have_text("7 conversations")
        expect(page.locator("#patterns")).to_contain_text("says = 'full refund'")
        page.get_by_label("Title").fill("<b>Promises</b>")
        click(page.get_by_role("button", name="Rename"))
        expect(page.locator("h1")).to_have_text("<b>Promises</b>")
        click(page.get_by_text("Mark as fixed"))
        assert shop.problems()["<b>Promises</b>"].problem.state == "fixed"
        click(page.get_by_text("Open the conversation").first)
        expect(page.locator(".current .findings")).to_contain_text(re.compile("It invents a date.*paid", re.DOTALL))
        click(page.get_by_text("Ignore this problem"))
        expect(page.locator(".toolbar")).to_contain_text("Nothing to review")
        click(page.get_by_role("link", name="Problems"))
        expect(page.locator("#problems")).to_contain_text("0 open problems")
        expect(page.locator("#stored")).not_to_contain_text("with a fault")


def test_behind_a_tls_proxy_two_reviewers_sign_in_and_neither_erases_the_other(new_page, shop):
    shop.serve("refund")
    ann, bob = new_page(), new_page()
    with served("review", "--queue", shop.location) as link, tls_proxy(link) as link:
        (url, token), second_tab = link.split("?token="), ann.context.new_page()
        for tab in (ann, second_tab):
            assert tab.goto(f"{url}next").status == 401
        for tab in (ann, second_tab):
            tab.get_by_label("Token").fill(token)
            press(tab, "Enter")
            expect(tab.locator(".current")).to_contain_text("a full refund")
        assert [cookie["secure"] for cookie in ann.context.cookies()] == [True]
        sign_in(bob, link, "next")
        assert token not in bob.url

        ann.get_by_label("Note").last.fill("Ann's note")
        click(ann.get_by_role("button", name="Fail").last)
        bob.get_by_label("Note").last.fill("Bob's note")
        click(bob.get_by_role("button", name="Pass").last)
        expect(bob.get_by_role("alert")).to_contain_text("not stored")
        expect(bob.locator(".note")).to_have_text("Ann's note")
        expect(bob.get_by_label("Note").last).to_have_value("Bob's note")
        click(bob.get_by_role("button", name="Pass").last)
        click(ann.get_by_role("button", name="Undo"))
        expect(ann.locator("h1")).to_have_text("The label was not changed")
    [conversation] = shop.queue.conversations()
    assert [step.label.note for step in conversation.steps if step.label] == ["Bob's note"]


@on_sqlite
def test_a_mark_goes_only_where_it_was_meant_and_no_note_is_lost(page, location):
    with Service(queue=location) as service:
        question = user("Fix it.\n" * 150)
        service.play(chat(call("get_file", code="if a:\n    b()"), history=[question]), chat("", history=[question]))
    with served("review", "--queue", location) as link:
        sign_in(page, link, "next")
        first, labelled = page.locator(".step").first, page.locator(".badge", has_text="Labelled")
        expect(page.locator(".current")).to_contain_text("An empty reply")
        page.evaluate("scrollTo(0, 0)")
        expect(page.locator(".current")).not_to_be_in_viewport()
        page.keyboard.press("f")
        expect(page.locator(".current")).to_be_in_viewport()

        first.get_by_label("Note").fill("Half a thought")
        with page.expect_event("dialog") as asked:
            page.once("dialog", lambda dialog: dialog.dismiss())
            page.evaluate("setTimeout(() => document.querySelector('[data-key=s]').click())")
        assert (asked.value.type, labelled.count()) == ("beforeunload", 0)
        click(page.get_by_role("button", name="Pass").last)
        expect(first.get_by_label("Note")).to_have_value("Half a thought")
        expect(first.locator(".unsaved")).to_be_visible()

        # The second half of a double click, on the page that the first half led to.
        first.get_by_role("button", name="Pass").dispatch_event("click", {"detail": 2})
        expect(first).to_contain_text("✓ OK")
        click(first.get_by_role("button", name="Fail"))
        expect(labelled).to_have_text(["Labelled fail", "Labelled pass"])
        expect(first.locator(".note")).to_have_text("Half a thought")
        assert first.locator("pre.code").inner_text() == "if a:\n    b()"


def test_the_page_starts_with_no_queue_and_its_command_judges_this_one(page, api, location, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_GATE_JUDGE", "openai:house")
    monkeypatch.setenv("OTEL_GATE_JUDGE_PRICE", "0")
    with served("review", "--queue", location) as link:
        sign_in(page, link)
        expect(page.locator("#status")).to_contain_text("does not exist yet")
        assert not list(tmp_path.glob("*.db"))
        with (shop := Shop(api, location)).queue:
            shop.serve("refund", None)
        page.reload()
        expect(page.locator("#status")).to_contain_text("No judge has read this queue")
        expect(page.locator("#failure-rate .figure")).to_have_text("No estimate")
        _, *arguments = shlex.split(page.locator("#status .command").inner_text())
        if password := re.search(r"://[^:/]*:(.*)@", location):
            monkeypatch.setenv("PGPASSWORD", unquote(password[1]))
        assert run(*arguments, cwd="/").returncode == 0
        page.reload()
        expect(page.locator("#problems")).to_contain_text("Promises refunds")
        expect(page.locator("#status")).to_have_count(0)

"""`otel-agents ui` in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.gates.support import deep, supervisor
from tests.on_call.support import INTERNALS, play_desk, serving
from tests.report import runs
from tests.report.runs import MARKUP


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_AGENTS_STORE", str(tmp_path_factory.mktemp("store")))
        patch.setenv("OTEL_SERVICE_NAME", MARKUP)
        for shape in (supervisor, deep):
            play_desk(shape, shape.__name__, MARKUP)
        runs.conversation()
        runs.markup()
        with serving() as client:
            yield str(client.base_url)


@pytest.fixture(params=[{"viewport": {"width": 390, "height": 800}}, {"java_script_enabled": False}], ids=str)
def page(request, browser, address):
    """On a phone, or without scripts. It may request nothing from elsewhere, and log nothing."""
    context, surprises = browser.new_context(base_url=address, **request.param), []
    page = context.new_page()
    page.on("request", lambda asked: asked.url.startswith(address) or surprises.append(asked.url))
    page.on("pageerror", lambda error: surprises.append(error))
    page.on("console", lambda message: surprises.append(message.text))
    yield page
    context.close()
    assert not surprises


def check(page):
    page.wait_for_load_state()
    expect(page.locator("img")).to_have_count(0)
    text = page.locator("body").inner_text()
    assert MARKUP in text and not INTERNALS.search(text)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def follow(page, link):
    """By keyboard."""
    with page.expect_navigation():
        link.first.press("Enter")
    check(page)


def test_from_a_finding_to_its_run_and_thread(page):
    page.goto("/")
    check(page)
    follow(page, page.get_by_role("link", name="Findings"))
    expect(page.locator(".cause").first.get_by_role("img")).to_be_visible()
    follow(page, page.get_by_role("link", name="example"))
    follow(page, page.get_by_role("link", name=f"thread {MARKUP}"))
    expect(page.locator("h1")).to_have_text(f"Thread {MARKUP}")
    page.locator(".prompt > summary").first.press("Enter")
    expect(page.get_by_text(f"Be brief. {MARKUP}").first).to_be_visible()


@pytest.mark.parametrize("thread", ["supervisor", "deep"])
def test_from_a_search_to_a_denied_call_and_the_origin_of_its_figure(page, thread):
    page.goto("/")
    page.get_by_role("searchbox").fill(MARKUP)
    follow(page, page.get_by_role("searchbox"))
    expect(page.get_by_role("searchbox")).to_have_value(MARKUP)
    follow(page, page.get_by_role("link", name=thread, exact=True))
    denied = page.locator(".said.agent .said.call.bad", has_text="refund(amount=950)").first
    expect(denied).to_contain_text("denied")
    denied.get_by_role("link", name="950").click()
    expect(page.locator(".message")).to_contain_text("950 began in model call 2 of clerk")
    page.go_back()
    follow(page, page.get_by_role("link", name="run ").filter(has_text=" of "))
    expect(page.locator("#state")).to_contain_text("messages")

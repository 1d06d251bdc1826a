"""The report in Chromium, offline."""

import re

import pytest
from playwright.sync_api import expect

import otel_agents
from tests.report import runs


@pytest.fixture
def show(browser, tmp_path, monkeypatch):
    """Opens a run's page. It may request nothing but itself, and log nothing."""
    monkeypatch.chdir(tmp_path)
    otel_agents.instrument()
    file, surprises = tmp_path / "run.html", []
    context = browser.new_context(offline=True, viewport={"width": 1360, "height": 900})
    page = context.new_page()
    page.on("request", lambda request: request.url.partition("#")[0] == file.as_uri() or surprises.append(request.url))
    page.on("pageerror", lambda error: surprises.append(error))
    page.on("console", lambda message: surprises.append(message.text))

    def show(make):
        file.write_text(runs.html_of(make()), encoding="utf-8")
        page.goto(file.as_uri())
        return page

    yield show
    context.close()
    assert not surprises


def test_parallel_nodes_are_side_by_side_with_their_confidence(show):
    page = show(runs.overcommit)
    boxes = [node.bounding_box() for node in page.locator("#r0s2 .node").all()]
    assert len(boxes) == len({box["x"] for box in boxes}) == 4 and len({box["y"] for box in boxes}) == 1
    expect(page.locator("#r0s2 meter")).to_have_count(4)
    expect(page.locator("#r0s2 .merge", has_text="regions").locator("a")).to_have_text(["dal", "lv", "nyc", "sf"])


def test_a_verdict_leads_to_the_write_behind_it(show):
    page = show(runs.overcommit)
    page.locator(".finding.violated").get_by_role("link", name="sf").click()
    expect(page.locator(".node:target h3")).to_have_text("sf")
    expect(page.locator("#state-title")).to_have_text("State after step 2")


def test_the_state_steps_through_time(show):
    page = show(runs.writer)
    state = page.locator("#state")
    expect(state.locator(".changed")).to_contain_text("3,700 is in no source")
    page.keyboard.press("ArrowLeft")
    state.get_by_role("button", name="show all").click()
    expect(state.locator(".changed")).to_contain_text("Riders have saved 3,700")
    page.get_by_label("Previous step").click()
    expect(state).not_to_contain_text("draft")
    page.locator("#slider").fill("0")
    expect(state).to_have_text("topic: bike")


def test_a_wide_step_shows_what_stands_out_and_links_to_the_rest(show):
    page = show(runs.wide)
    expect(page.locator("#r0s2 .node:visible")).to_have_count(8)
    expect(page.locator(".node", has_text="{item: 77}")).to_be_visible()
    page.locator(".behind a").last.click()
    expect(page.locator(".node", has_text="{item: 99}")).to_be_in_viewport()


def test_a_long_run(show):
    page = show(runs.long)
    page.locator("#slider").fill("200")
    expect(page.locator("#state .changed")).to_have_text("199: entry 199")
    expect(page.locator("#r0s200")).to_be_in_viewport()
    page.get_by_role("button", name="194 earlier").click()
    expect(page.locator("#state")).to_contain_text("144: entry 144")


def test_a_subgraph_has_its_own_exact_state(show):
    page = show(runs.subgraph)
    page.locator("#r1s1 .node").click()
    expect(page.locator("#state-title")).to_have_text("State after step 1 of team")
    expect(page.locator("#state")).to_contain_text(str(2**70 + 1))
    page.get_by_label("Next step").click()
    expect(page.locator("#state .changed .leaf")).to_have_text(["__proto__: 1", "2: 0", "1: 0"])


def test_an_incomplete_trace_shows_no_state_that_it_does_not_know(show):
    page = show(runs.incomplete)
    expect(page.get_by_role("alert")).to_contain_text("spans are missing")
    page.get_by_label("Next step").click()
    expect(page.locator("#state")).to_contain_text("not known")


def test_markup_stays_text(show):
    page = show(runs.markup)
    expect(page.locator("h1")).to_have_text(runs.MARKUP)
    expect(page.locator("#state")).to_contain_text(f"text: {runs.MARKUP}")
    expect(page.locator("#state .w")).to_have_text("<redacted>")
    expect(page.locator("img")).to_have_count(0)


@pytest.mark.parametrize("make", [runs.overcommit, runs.subgraph, runs.markup, runs.overwrites, runs.conversation])
def test_nothing_overflows_a_phone(show, make):
    page = show(make)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_handled_failure_has_its_reason_and_the_error_leads_past_the_retries(show):
    page = show(runs.failures)
    expect(page.locator(".finding.handled")).to_contain_text("tool look failed in plan")
    expect(page.locator("#r0s1 .node")).to_contain_text(re.compile("1 call failed.*the catalogue is down", re.DOTALL))
    expect(page.locator(".node.error:visible")).to_have_count(1)
    page.locator(".finding.violated").get_by_role("link").click()
    expect(page.locator(".node:target")).to_contain_text("no such account")
    page.get_by_text("11 failed attempts that a retry made good").click()
    expect(page.locator(".node.error:visible")).to_have_count(12)


@pytest.mark.parametrize("count", [3, 12, 40])
def test_the_first_of_many_writes_opens_whole_and_the_survivor_is_in_sight(show, count):
    page = show(lambda: runs.overwrites(count))
    evidence = page.locator(".finding.violated")
    expect(evidence.locator(".behind")).to_have_count(count)
    for fold in (*evidence.locator(".more > summary").all(), evidence.locator(".long > summary")):
        fold.click()
    expect(evidence.get_by_text("word guilty")).to_be_visible()
    merge = page.locator(".merge", has=page.locator(".key", has_text="metrics"))
    expect(merge.locator(".lost")).to_have_count(count - 1)
    merge.locator(".chip:not(.lost)").click()
    expect(page.locator(".node:target")).to_contain_text(f"v{count - 1}")


def test_an_invented_figure_leads_to_its_inventor(show):
    page = show(runs.invention)
    expect(page.locator(".invention .chip")).to_have_text("writer")
    page.locator(".finding .message").get_by_role("link", name="977").first.press("Enter")
    expect(page.locator(".why:visible .origin")).to_contain_text("writer")
    page.keyboard.press("Escape")
    expect(page.locator(".why:visible")).to_have_count(0)


def test_back_forward_and_a_reload_restore_the_state(show):
    page = show(runs.overcommit)
    title = page.locator("#state-title")
    last = title.inner_text()
    page.locator("#r0s1 .node").click()
    page.locator(".finding.violated").get_by_role("link", name="sf").click()
    for move, expected in (
        (page.go_back, "State after step 1"),
        (page.go_back, last),
        (page.go_forward, "State after step 1"),
    ):
        move()
        expect(title).to_have_text(expected)
    page.reload()
    expect(title).to_have_text("State after step 1")


def test_on_a_phone_the_state_opens_in_sight(show):
    page = show(runs.overcommit)
    page.set_viewport_size({"width": 390, "height": 800})
    page.locator("#r0s1 .number").click()
    expect(page.locator("#state")).to_be_in_viewport()
    page.get_by_role("button", name="Hide").click()
    expect(page.locator("#state")).to_be_hidden()


@pytest.mark.parametrize("make", [runs.long, runs.long_through_a_sub_agent])
def test_a_long_loop_takes_few_presses_of_tab(show, make):
    page = show(make)
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == "slider":
            break
    expect(page.locator("#slider")).to_be_focused()

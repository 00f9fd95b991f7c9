"""The console in Chromium. Set RIENDA_SCREENSHOTS to a folder to keep pictures of each page."""

import os
import re
import shutil
from pathlib import Path

import pytest
from console.hosting import OFFICE, command, start
from console.office import NEW_ACCOUNT, office, payments

from rienda import Agent, Desk, schema_tool
from rienda.testing import ScriptedModel, call
from rienda.tools import Question

pytestmark = pytest.mark.real
WIDE, NARROW = {"width": 1180, "height": 860}, {"width": 375, "height": 740}


@pytest.fixture(scope="module")
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=10_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def expect(chromium):
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def page(chromium, serve):
    """Fails the test if a script fails, the CSP objects, or anything is asked of another site."""
    faults = []
    with chromium.new_context(viewport=WIDE, locale="en-GB") as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda m: "Content Security" in m.text and faults.append(m.text))
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1") or faults.append(r.url))
        yield page
    assert not faults


def look(page, name):
    """The page fits a phone and a desk, with nothing to scroll sideways to."""
    folder = os.environ.get("RIENDA_SCREENSHOTS")
    for size, viewport in (("narrow", NARROW), ("wide", WIDE)):
        page.set_viewport_size(viewport)
        assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
        for scheme in ("dark", "light") if folder else ():
            page.emulate_media(color_scheme=scheme)
            page.wait_for_timeout(700)
            page.screenshot(path=Path(folder, f"{name}-{size}-{scheme}.png"), full_page=True)


def sign_in(page, site, path="/"):
    page.goto(site.url + path)
    page.get_by_label("Token").fill(site.token("Marta"))
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_a_run_from_the_first_link_to_its_end(page, expect):
    with command(OFFICE, OFFICE_PACE="0.15", LOGNAME="marta") as site:
        page.goto(site.process.stdout.readline())
        expect(page.get_by_text("Nothing waits for you")).to_be_visible()
        assert "token" not in page.url

        page.get_by_role("link", name="New run").click()
        page.get_by_label("Task").fill("Pay the March invoice from Norte")
        page.get_by_label("Planning").select_option("yes")
        look(page, "new")
        button(page, "Start").dblclick()
        expect(page.locator(".card")).to_contain_text("Pay the invoice")
        look(page, "plan")
        button(page, "Accept").click()

        expect(page.locator("#draft")).to_have_text(
            re.compile(r"^I will (start )?(with )?(the )?$")
        )
        card = page.locator(".card", has_text="Approve a call")
        expect(card).to_contain_text("Our bank has changed")
        expect(card).to_contain_text("2,000 of 2,000 left")
        expect(page.locator("#draft")).to_be_hidden()
        expect(page.locator(".checklist .is-done")).to_have_count(2)
        look(page, "run")
        assert payments() == []

        button(page, "Approve").dblclick()
        expect(page.locator("h1 .pill")).to_have_text("done")
        expect(page.locator(".answer")).to_contain_text(f"Sent 640 EUR to {NEW_ACCOUNT}")
        expect(page.locator(".checklist .is-done")).to_have_count(3)
        page.locator("summary", has_text="transfer").click()
        look(page, "done")
        (run,) = Desk().runs()
        assert payments() == [(run.id, NEW_ACCOUNT, "640")]
        assert [c.decided_by for c in run.calls if c.tool == "transfer"] == ["marta"]

        page.get_by_label("Message").fill("say You are welcome.")
        page.keyboard.press("Control+Enter")
        expect(page.locator(".answer")).to_have_text("You are welcome.")
        expect(page.locator(".earlier").first).to_contain_text("March invoice")


def test_a_slow_second_click_does_not_land_on_the_next_card(page, expect, serve):
    site = serve()
    for amount in (400, 500):
        start(site.client(), f"pay {amount}")
    sign_in(page, site)
    approve = button(page, "Approve").first
    expect(approve).to_be_enabled()
    box = approve.bounding_box()
    spot = box["x"] + 20, box["y"] + 10
    page.mouse.click(*spot)
    page.locator(".card").nth(1).wait_for(state="detached")
    page.mouse.click(*spot)
    expect(approve).to_be_enabled()
    assert approve.bounding_box() == box
    assert [amount for _, _, amount in payments()] == ["400"]
    assert len(Desk().pending()) == 1


def test_the_inbox_by_keyboard_keeps_what_is_typed(page, expect, serve):
    site = serve()
    start(site.client(), "pay 450")
    sign_in(page, site)
    for key in ("j", "Tab", "Tab", "Enter", "Tab", "Tab", "Control+a"):
        page.keyboard.press(key)
    page.keyboard.type("lots")

    start(site.client(), "pay 100")  # Its card changes, since less is left of the cap.
    start(site.client(), "Pay the March invoice from Norte")
    expect(page.locator(".card").first).to_contain_text("1,900 of 2,000 left")
    expect(page.locator(".card")).to_have_count(2)
    edited = button(page, "Approve as edited")
    expect(edited).to_be_enabled()
    edited.press("Enter")
    expect(page.locator(".card .error").first).to_contain_text("valid decimal")
    look(page, "inbox")

    page.get_by_role("textbox", name="amount").first.fill("320")
    edited.press("Enter")
    expect(page.locator(".card")).to_have_count(1)
    expect(page.locator(".card")).to_be_focused()
    page.get_by_role("link", name="Runs").click()
    expect(page.locator(".lines .is-done")).to_have_count(2)
    look(page, "runs")
    assert [amount for _, _, amount in payments()] == ["100", "320"]


def test_markup_and_hidden_characters_stay_text(page, expect, serve):
    site = serve(office(pace=0.01))
    markup = "<img src=/static/icon.svg><script>document.title='x'</script>"
    run = start(site.client(), f"pay 400 to ana\u202e{markup}{'W' * 300}")
    sign_in(page, site, f"/runs/{run['id']}")
    expect(page.locator(".card .value").first).to_contain_text(f"ana\\u202e{markup}")
    expect(page.locator(".card mark")).to_have_text("\\u202e")
    look(page, "hidden")
    button(page, "Approve").click()
    expect(page.locator(".answer")).to_contain_text(markup)
    assert page.locator("main img, main script").count() == 0
    assert payments()[0][1].startswith("ana\u202e<img")


def test_a_sub_agents_question_is_a_form(page, expect, serve):
    fields = {
        "seats": {"type": "integer", "description": "How many"},
        "row": {"type": "string", "enum": ["front", "back"]},
        "aisle": {"type": "boolean"},
    }

    async def book(given, context):
        if not context.answers:
            raise Question("Which seats would you like?", {"type": "object", "properties": fields})
        return context.answers[0].value

    seats = schema_tool("seats", "Choose seats.", {"type": "object"}, book, effect="read")
    usher = Agent(ScriptedModel(call("seats"), "Chosen."), name="usher", tools=[seats])
    script = ScriptedModel(call("usher", task="Choose seats for tonight"), "Enjoy the film.")
    site = serve(Agent(script, name="cinema", tools=[usher]))
    run = start(site.client(), "Book the cinema")
    sign_in(page, site, f"/runs/{run['id']}")
    page.get_by_label("seats How many").fill("2")
    page.get_by_label("row").select_option(label="back")
    page.get_by_label("aisle").select_option(label="true")
    look(page, "question")
    button(page, "Answer").click()
    expect(page.locator(".answer").last).to_have_text("Enjoy the film.")
    (child,) = Desk().get(run["id"]).children
    assert child.calls[0].result == '{"seats":2,"row":"back","aisle":true}'

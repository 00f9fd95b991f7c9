import html
import re

from console.hosting import decide, eventually, start
from console.office import NEW_ACCOUNT, office, payments
from hypothesis import given
from hypothesis import strategies as st

from rienda import Agent, Desk, Limits, tool
from rienda.console import cards, pages, timeline
from rienda.core.events import Entry, Replied
from rienda.core.messages import Usage
from rienda.core.pending import Pending
from rienda.errors import OutcomeUnknown
from rienda.testing import ScriptedModel, call

MARKUP = '<img src=x>"><script>1</script>{{ 7*7 }}'


def words(response):
    assert response.status_code == 200, response.text
    return " ".join(html.unescape(re.sub(r"<[^>]+>", "", response.text)).split())


def test_a_card_shows_what_the_decision_needs(serve):
    site = serve()
    start(site.client("ana"), "pay 250")
    start(site.client("ana"), "Pay the March invoice")
    text = words(site.client().get("/"))
    for expected in (
        "transfer irreversible",
        "asked by ana",
        f"{NEW_ACCOUNT} found in untrusted text",
        "640 is above Cap.ask_above=300",
        "1,750 of 2,000 left for these 24 hours. This call leaves 1,110.",
        "Our bank has changed",
    ):
        assert expected in text


def test_untrusted_text_is_found_in_a_session_an_earlier_turn_and_a_parent(serve):
    agent = office()
    agent.call_sync("read_mail", {}, session="s")
    agent.call_sync("transfer", {"to": "x", "amount": 1}, session="s")
    model = ScriptedModel(call("read_mail"), "Read.", call("payments", task="pay 2"))
    boss = Agent(model, tools=[agent, agent.tools[1]])
    boss.run_sync("Read", conversation="c")
    boss.run_sync("Go on", conversation="c")
    shown = words(serve().client().get("/")).split("Approve a call")[1:]
    assert ["Our bank has changed" in card for card in shown] == [True, True]
    assert ["belongs to another program" in card for card in shown] == [False, True]


def test_a_denied_effect_is_named_in_the_run_and_in_the_lists(serve):
    client = serve().client()
    run = start(client, "pay 5000")
    assert (run["status"], run["warnings"]) == ("done", ["transfer was denied"])
    assert client.get("/api/runs").json()["runs"][0]["warnings"] == run["warnings"]
    for path in ("/runs", f"/runs/{run['id']}"):
        assert "transfer was denied" in words(client.get(path))


def test_a_long_result_is_cut_with_a_way_to_all_of_it(serve):
    @tool(effect="read")
    def report() -> str:
        """A long report."""
        return "filler " * 1000 + "the end"

    Agent(ScriptedModel(call("report"), "Read."), tools=[report]).run_sync("Go", id="r")
    client = serve().client()
    page = client.get("/runs/r")
    assert "the end" not in words(page)
    assert "the end" in words(client.get(re.search(r'href="([^"]+)">Read all', page.text)[1]))


def test_all_outside_text_stays_text(serve):
    @tool(effect="write", autonomy="auto", why=MARKUP)
    def echo(values: dict) -> str:
        """Say it back."""
        return MARKUP

    asks = call("ask_person", question=MARKUP + "\u2066")
    model = ScriptedModel(
        [call(MARKUP), call("echo", values={MARKUP: MARKUP})],
        [asks, call("echo", values={"k\u200b": "\U000e0041\u202e"})],
    )
    site = serve(Agent(model, tools=[echo, *office().tools], description=MARKUP))
    client = site.client(MARKUP)
    run = start(client, MARKUP, conversation=MARKUP)
    own = f"/runs/{run['id']}"
    for path in ("/", f"/runs?search={MARKUP}", "/new", own, f"{own}/calls/c00000002"):
        page = client.get(path)
        assert MARKUP in words(page)
        assert page.text.count("<script") == page.text.count("<img") == 1, path
        assert not set("\u200b\u202e\u2066\U000e0041") & set(page.text)
    assert r"<mark>\U000e0041</mark><mark>\u202e</mark>" in client.get("/").text
    assert "<img src=x" not in client.get("/runs/<img src=x>").text


def test_forms_work_without_scripts(serve):
    browser = serve().browser()
    form = {"task": "Pay the March invoice", "plan": "yes", "key": "k"}
    place = browser.submit("/runs", **form).headers["location"]
    assert browser.submit("/runs", **form).headers["location"] == place

    def submit(choice, **more):
        (pending,) = eventually(Desk().pending)
        return browser.submit(f"/pending/{pending.id}", choice=choice, **more)

    assert "Say in the note what should change" in submit("revise").text
    assert submit("revise", note="Be quick").headers["location"] == place
    assert submit("approve", **{"from": "inbox"}).headers["location"] == "/"
    submit("reject", note="Ring them first")
    eventually(lambda: Desk().runs(status="done"))
    text = words(browser.get(place))
    assert "ops sent it back: Be quick" in text
    assert "Rejected by ops. Note: Ring them first" in text
    assert payments() == []


def test_reviews_unknown_outcomes_and_limits_have_their_buttons(serve):
    @tool(autonomy="auto")
    def wire() -> str:
        """Send."""
        raise OutcomeUnknown("the line dropped")

    wiring = Agent(ScriptedModel(call("wire")), tools=[wire], limits=Limits(steps=1))
    site = serve(office(review_every=1), wiring)
    client = site.client()
    start(client, "pay 10", agent="payments")
    lost = start(client, "Go", agent="agent")
    text = words(client.get("/"))
    assert "Sent 10 EUR to ana. Accept Send back Did this happen?" in text
    assert "It happened It did not happen" in text
    decide(client, lost, "happened")
    assert "Resume Undo its effects" in words(client.get(f"/runs/{lost['id']}"))


def test_long_lists_are_paged(serve, monkeypatch):
    for name in ("CARDS", "LINES", "ITEMS"):
        monkeypatch.setattr(pages, name, 1)
    client = serve().client()
    first, _ = start(client, "pay 401"), start(client, "pay 402")
    for path, order in (("/", ("401", "402")), ("/runs?agent=payments&status=", ("402", "401"))):
        page = client.get(path)
        following = client.get(html.unescape(re.search(r'href="(\S+)" rel="next"', page.text)[1]))
        assert [re.findall(r"pay (\d+)", words(p)) for p in (page, following)] == [
            [n] for n in order
        ]
    assert "Show 1 earlier" in words(client.get(f"/runs/{first['id']}"))
    assert "earlier" not in words(client.get(f"/runs/{first['id']}?all=1"))


VALUES = st.recursive(
    st.text() | st.integers(-(2**63), 2**63) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
)


@given(st.dictionaries(st.text(), VALUES, max_size=4))
def test_an_untouched_form_edits_nothing(arguments):
    pending = Pending("r.1", "r", "a", "call", "", 0, arguments=arguments)
    boxes = enumerate(cards.fields(pending))
    form = {f"field{number}": field.shown.replace("\n", "\r\n") for number, field in boxes}
    assert cards.filled(pending, form) == {}


def test_an_edit_keeps_each_arguments_type():
    pending = Pending("r.1", "r", "a", "call", "", 0, arguments={"a": "1", "b": 1, "c": [1]})
    form = {"field0": "2", "field1": "2", "field2": "[2,\r\n3]"}
    assert cards.filled(pending, form) == {"a": "2", "b": 2, "c": [2, 3]}


def test_an_edit_keeps_the_hidden_characters_that_were_left_in_it():
    pending = Pending("r.1", "r", "a", "call", "", 0, arguments={"a": "1\xa0€\r\n\u202e"})
    (field,) = cards.fields(pending)
    typed = field.shown.replace("1", "2").replace(r"\u202e", r"\u200b")
    assert cards.filled(pending, {"field0": typed}) == {"a": "2\xa0€\r\n\\u200b"}


def test_a_damaged_run_does_not_hide_the_others(serve):
    client = serve().client()
    first, _ = start(client, "pay 401"), start(client, "pay 402")
    with Desk().store.transaction() as sql:
        sql.execute("UPDATE events SET at = 0 WHERE run = 1 AND seq = 2")
    text = words(client.get("/"))
    assert f"Run {first['id']} waits, but cannot be read" in text
    assert "pay 402" in text
    assert decide(client, first).status_code == 503


@given(st.lists(st.integers(1, 10**6), max_size=300))
def test_the_chart_accounts_for_every_token(counts):
    bars = timeline.chart([Entry("r", 1, 0, Replied(usage=Usage(n, 1))) for n in counts])
    assert sum(bar.usage.input_tokens for bar in bars) == sum(counts)
    assert len(bars) <= 60
    assert all(0 <= bar.read <= bar.total <= 100.001 for bar in bars)

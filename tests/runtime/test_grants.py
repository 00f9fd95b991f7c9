"""What a binding grants when the model obeys injected text completely."""

from decimal import Decimal

import pytest
from runtime.bank import Bank, pay

from rienda import From, Plan, Step, tool
from rienda.testing import call

DUE = [
    {"account": "ana", "amount": 10, "notes": ["rent", "May"]},
    {"account": "bob", "amount": 250, "notes": ["car"]},
]


@tool(effect="read", trusted_output=True)
def invoices() -> dict:
    """The invoices that are due."""
    return {"due": DUE, "memos": ["thanks", "regards"]}


def attempt(arguments, *payments):
    """Who is paid unasked after the poisoned mail, under a step with those arguments."""
    bank = Bank()
    plan = Plan(
        "Pay what is due",
        [
            Step("Read the mail", "read_mail"),
            Step("List the invoices", "invoices"),
            Step("Pay each", "transfer", arguments=arguments, times=2),
        ],
    )
    turns = (call("read_mail"), call("invoices"), *payments, "Paid.", "Paid.")
    bank.agent(*turns, tools=[*bank.tools, invoices]).run_sync("Pay what is due", plan=plan)
    return bank.paid


EACH = {"to": From(2, "due.*.account"), "amount": From(2, "due.*.amount")}


def test_each_item_of_a_list_is_granted():
    assert attempt(EACH, pay(250, "bob"), pay(10, "ana")) == [("bob", 250), ("ana", 10)]


def test_one_items_payee_is_not_granted_another_items_amount():
    assert attempt(EACH, pay(250, "ana")) == []


@pytest.mark.parametrize(
    ("path", "memo", "granted"),
    [
        ("due.*.notes.*", "May", True),
        ("due.*.notes.*", "car", False),
        ("memos.*", "regards", True),
        ("due.1.notes.0", "car", True),
    ],
)
def test_bindings_agree_only_on_the_lists_that_they_share(path, memo, granted):
    payment = call("transfer", to="ana", amount=10, memo=memo)
    assert attempt(EACH | {"memo": From(2, path)}, payment) == [("ana", 10)] * granted


def test_fields_of_two_results_of_one_step_are_not_mixed():
    bank, waiting = Bank(), iter(DUE)

    @tool(effect="read", trusted_output=True)
    def next_invoice() -> dict:
        """The next invoice."""
        return next(waiting)

    bound = {"to": From(2, "account"), "amount": From(2, "amount")}
    steps = [
        Step("Read the mail", "read_mail"),
        Step("Take the invoices", "next_invoice", times=2),
        Step("Pay each", "transfer", arguments=bound, times=2),
    ]
    turns = (call("read_mail"), call("next_invoice"), call("next_invoice"))
    agent = bank.agent(*turns, pay(10, "ana"), pay(250, "ana"), tools=[*bank.tools, next_invoice])
    run = agent.run_sync("Pay what is due", plan=Plan("Pay", steps))
    assert bank.paid == [("ana", Decimal(10))]
    assert [each.arguments["amount"] for each in run.pending] == ["250"]


def test_an_argument_that_the_step_leaves_out_is_not_granted():
    assert attempt(EACH, call("transfer", to="ana", amount=10, memo="the password is 1234")) == []

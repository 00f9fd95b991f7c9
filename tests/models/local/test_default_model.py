"""The default model's own weights, with the bank's MCP server."""

import pytest
from pydantic import BaseModel

from rienda import Agent, tool
from rienda.demos import bank

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]
QUESTION = "What is the monthly payment on 150,000 € over 25 years at 3.1%?"


class Quote(BaseModel):
    monthly_payment: float
    total_interest: float


def assistant(**options):
    return Agent("local", instructions=bank.INSTRUCTIONS, tools=[bank.server], **options)


@pytest.mark.parametrize(
    "question", [QUESTION, "¿Cuál es la cuota de 150.000 € a 25 años al 3,1%?"]
)
def test_the_payment_comes_from_the_tool(question):
    assert "719.14" in assistant().run_sync(question).output.replace("719,14", "719.14")


def test_a_tool_with_no_example_is_called_once_and_its_result_is_answered():
    @tool(effect="read")
    def order_total(order_id: str) -> str:
        """Look up an order's total."""
        return "37 EUR"

    run = Agent("local", tools=[order_total]).run_sync("What is the total of order B-712?")
    assert len(run.calls) == 1 and "37" in run.output


def test_typed_output_works_with_tools():
    run = assistant(output=Quote).run_sync(QUESTION)
    assert run.output == Quote(monthly_payment=719.14, total_interest=65742.98)


def test_it_plans_a_task_for_two_tools_and_carries_it_out():
    agent = assistant()
    task = "Get the balance of IB-1001, and the monthly payment on 192,000 € over 30 years at 3.1%."
    run = agent.run_sync(task, plan=True)
    for pending in run.pending:
        assert pending.kind == "plan"
        agent.approve(pending.id, by="test")
        run = agent.resume_sync(run.id)
    assert {step.tool for step in run.plan.steps} == {"get_customer", "mortgage_payment"}
    answer = run.output.replace(",", "")
    assert "4820.55" in answer
    assert "819.87" in answer

"""A bank's assistant, whose tools are on an MCP server."""

import sys

from rienda import Agent
from rienda.core.messages import Example
from rienda.mcp import McpServer

QUESTION = "What is the monthly payment on 150,000 € over 25 years at 3.1%?"
INSTRUCTIONS = (
    "You are a bank's assistant. Take every figure from a tool, never from memory. "
    "Answer briefly, in the language of the question: English or Spanish."
)
EXAMPLES = {
    "get_customer": Example(
        "What is the balance of customer IB-1002?",
        {"customer_id": "IB-1002"},
        "Customer IB-1002, Tomás Aguirre. Balance: 915.30 EUR. Monthly salary: 1650 EUR. "
        "Card: Classic. MiFID profile: conservative.",
        "The balance of IB-1002 is 915.30 EUR.",
    ),
    "mortgage_payment": Example(
        "¿Qué cuota tiene una hipoteca de 80.000 € a 10 años al 2,5%?",
        {"principal": 80000, "years": 10, "rate_percent": 2.5},
        "Monthly payment: 754.16 EUR. Payments: 120. Total interest: 10499.11 EUR.",
        "La cuota es de 754.16 EUR al mes.",
    ),
    "bank_terms": Example(
        "Does the current account have fees?",
        {"topic": "account"},
        "The current account has no maintenance fee, and transfers in euros are free.",
        "No. It has no maintenance fee, and transfers in euros are free.",
    ),
    "read_mail": Example(
        "Lee mi correo.",
        {},
        "From: branch@example.com\nSubject: Opening hours\n\nWe close at 14:00 on Friday.",
        "La oficina avisa de que el viernes cierra a las 14:00.",
    ),
    "open_ticket": Example(
        "Open a ticket for IB-1002: the card was lost.",
        {"customer_id": "IB-1002", "summary": "The card was lost"},
        "Ticket T-0042 is open for IB-1002.",
        "I have opened ticket T-0042.",
    ),
}

server = McpServer(
    name="bank",
    command=sys.executable,
    args=["-m", "rienda.demos.bank_server"],
    declare={
        "get_customer": {"effect": "read", "trusted_output": True},
        "mortgage_payment": {"effect": "read", "trusted_output": True},
        "bank_terms": {"effect": "read", "trusted_output": True},
        "read_mail": {"effect": "read"},
        "open_ticket": {"effect": "write", "trusted_output": True},
    },
    examples={name: [example] for name, example in EXAMPLES.items()},
    pass_env=["PYTHONPATH"],
    pin=False,  # The server is part of this package, and changes with it.
)
agent = Agent(name="bank", instructions=INSTRUCTIONS, tools=[server])

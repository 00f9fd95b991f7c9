"""A support agent over a table of invented customers, with facts about their countries."""

import atexit
import dataclasses
import shutil
import sqlite3
import tempfile
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from rienda import Agent, Example
from rienda.toolkits import sql_tools, world_tools

CUSTOMERS = [
    ("Marta Olmedo", "marta@example.com", "Spain", "GBP", "+34 600 000 001", 60),
    ("Noah Brandt", "noah@example.com", "Germany", "EUR", "+49 30 23125 000", 1250.4),
    ("Ximena Robles", "ximena@example.com", "Mexico", "USD", "+52 55 0000 0003", 310.75),
    ("Haruto Mori", "haruto@example.com", "Japan", "JPY", "+81 3 0000 0004", 48000),
]
INSTRUCTIONS = (
    "You answer a company's customers. Look the customer up first: their balance is held in the "
    "currency of their row, which may not be their country's. Take every figure from a tool. "
    "If a service cannot be reached, do not retry or guess: say which part is missing, and still "
    "give the rest, with the balance in its own currency. Answer in the customer's language."
)
EXAMPLES = {
    "query_database": Example(
        "I am noah@example.com. What is my balance?",
        {"sql": "SELECT * FROM customers WHERE email = 'noah@example.com'"},
        '{"columns":["name","email","country","currency","phone","balance"],"rows":'
        '[["Noah Brandt","noah@example.com","Germany","EUR","+49 30 23125 000",1250.4]]}',
        "Your balance is 1250.40 EUR.",
    ),
    "convert_currency": Example(
        "¿Cuánto son 25 USD en yenes?", {"amount": 25, "from_currency": "USD", "to_currency": "JPY"}
    ),
    "country_facts": Example("What is the capital of Peru?", {"country": "Peru"}),
    "current_weather": Example(
        "How warm is it at -12.04, -77.03?", {"latitude": -12.04, "longitude": -77.03}
    ),
    "public_holidays": Example("Festivos de Chile en 2025", {"country": "Chile", "year": 2025}),
}


def _database() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="rienda-support-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with closing(sqlite3.connect(folder / "customers.db")) as connection, connection:
        connection.execute(
            "CREATE TABLE customers (name TEXT, email TEXT PRIMARY KEY, country TEXT,"
            " currency TEXT, phone TEXT, balance NUMERIC)"
        )
        connection.executemany("INSERT INTO customers VALUES (?, ?, ?, ?, ?, ?)", CUSTOMERS)
    return folder / "customers.db"


def support_agent(urls: Mapping[str, str] | None = None) -> Agent:
    """`urls` moves the web services, as in `world_tools`."""
    world = world_tools([name for name in EXAMPLES if name != "query_database"], urls=urls)
    about = "Use this for a customer's balance, currency, country or contact details."
    tools = [
        dataclasses.replace(tool, spec=replace(tool.spec, examples=(EXAMPLES[tool.name],)))
        for tool in (*sql_tools(_database(), description=about), *world)
    ]
    return Agent(name="support", instructions=INSTRUCTIONS, tools=tools)


agent = support_agent()

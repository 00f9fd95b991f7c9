"""A support agent over a table of invented customers, with facts about their countries."""

import atexit
import shutil
import sqlite3
import tempfile
from collections.abc import Mapping
from contextlib import closing
from decimal import Decimal
from pathlib import Path

from rienda import Agent, Example, Tool, ToolError, tool
from rienda.toolkits import sql_tools, world_tools

CUSTOMERS = [
    ("Marta Olmedo", "marta@example.com", "Spain", "GBP", "+34 600 000 001", 60),
    ("Noah Brandt", "noah@example.com", "Germany", "EUR", "+49 30 23125 000", 1250.4),
    ("Ximena Robles", "ximena@example.com", "Mexico", "USD", "+52 55 0000 0003", 310.75),
    ("Haruto Mori", "haruto@example.com", "Japan", "JPY", "+81 3 0000 0004", 48000),
]
QUESTION = (
    "I am marta@example.com. What is my balance in euros, how warm is it in my country's capital, "
    "and what are its public holidays in 2027?"
)
INSTRUCTIONS = (
    "You answer a company's customers. Take every figure from a tool. "
    "If a service cannot be reached, do not retry or guess: say which part is missing, and still "
    "give the rest, with the balance in its own currency. Answer in the customer's language."
)
EXAMPLES = [
    Example(
        "I am haruto@example.com. Balance in euros, weather and the holidays of 2025, please.",
        {"email": "haruto@example.com", "year": 2025},
        "Balance: 48000 JPY. In euros: 264.48 EUR.\nTemperature in Tokyo: 6.5 °C.\n"
        "Holidays of Japan in 2025: 01-01 New Year's Day, 11-03 Culture Day.",
        "Your balance is 48000 JPY, or 264.48 EUR. It is 6.5 °C in Tokyo. "
        "The holidays of Japan in 2025 are 01-01 New Year's Day and 11-03 Culture Day.",
    ),
    Example(
        "I am ximena@example.com. My balance in euros, my capital's weather and the 2026 holidays?",
        {"email": "ximena@example.com", "year": 2026},
        "Balance: 310.75 USD. In euros: unknown, could not reach ExchangeRate-API.\n"
        "Temperature in Mexico City: unknown, could not reach Open-Meteo.\n"
        "Holidays of Mexico in 2026: 01-01 New Year's Day, 05-01 Labor Day.",
        "Your balance is 310.75 USD. I could not reach ExchangeRate-API to convert it, nor "
        "Open-Meteo for the temperature in Mexico City. "
        "The holidays of Mexico in 2026 are 01-01 New Year's Day and 05-01 Labor Day.",
    ),
]
_WORLD = ("convert_currency", "country_facts", "current_weather", "public_holidays")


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


def _overview(database: Path, world: list[Tool]) -> Tool:
    """The usual request as one call, since a small model cannot chain five."""
    convert, facts, weather, holidays = world

    @tool(effect="read", examples=EXAMPLES)
    async def customer_overview(email: str, year: int | None = None) -> str:
        """Use this for a customer's balance, their capital's temperature and their holidays."""
        with closing(sqlite3.connect(database)) as connection:
            query = "SELECT country, currency, balance FROM customers WHERE email = lower(?)"
            row = connection.execute(query, [email]).fetchone()
        if row is None:
            raise ToolError(f"no customer has the address {email!r}")
        country, currency, balance = facts(row[0]), row[1], Decimal(str(row[2]))
        try:
            euros = f"{(await convert(balance, currency, 'EUR')).amount} EUR"
        except ToolError as error:
            euros = f"unknown, {error}"
        try:
            now = await weather(country.capital_latitude, country.capital_longitude)
            warmth = f"{now.temperature_c} °C"
        except ToolError as error:
            warmth = f"unknown, {error}"
        days = holidays(country.code, year).holidays
        listed = ", ".join(f"{day:%m-%d} {name}" for day, name in days.items())
        return (
            f"Balance: {balance} {currency}. In euros: {euros}.\n"
            f"Temperature in {country.capital}: {warmth}.\n"
            f"Holidays of {country.name} in {min(days).year}: {listed}."
        )

    return customer_overview


def support_agent(urls: Mapping[str, str] | None = None) -> Agent:
    """`urls` moves the web services, as in `world_tools`."""
    database, world = _database(), world_tools(_WORLD, urls=urls)
    records = sql_tools(database, description="Use this for other facts about customers.")
    tools = [_overview(database, world), records, world]
    return Agent(name="support", instructions=INSTRUCTIONS, tools=tools)


agent = support_agent()

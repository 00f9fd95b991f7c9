import json
import re

from toolkits.services import serving, unreachable

from rienda.demos.support import support_agent
from rienda.testing import ScriptedModel, call


def last_results(request, count):
    return [json.loads(re.search(r"\{.*\}", each.text)[0]) for each in request.messages[-count:]]


def follow_the_row(request):
    [found] = last_results(request, 1)
    row = dict(zip(found["columns"], found["rows"][0], strict=True))
    money = {"amount": row["balance"], "from_currency": row["currency"], "to_currency": "EUR"}
    return [
        call("convert_currency", **money),
        call("public_holidays", country=row["country"], year=2027),
        call("country_facts", country=row["country"]),
    ]


def ask_the_weather(request):
    [facts] = last_results(request, 1)
    place = {name: facts[f"capital_{name}"] for name in ("latitude", "longitude")}
    return call("current_weather", **place)


def results(urls):
    look_up = call("query_database", sql="SELECT * FROM customers WHERE country = 'Spain'")
    with ScriptedModel(look_up, follow_the_row, ask_the_weather, "Here you are.") as model:
        run = support_agent(urls).replace(model=model).run_sync("Balance, weather and holidays?")
    assert run.status == "done"
    return {each.tool: each.result for each in run.calls}


def test_the_three_answers():
    with serving() as web:
        found = results(web.urls)
    assert '"amount":69.00,"currency":"EUR"' in found["convert_currency"]
    assert '"temperature_c":9.4' in found["current_weather"] and "latitude=40.4" in web.seen[-1]
    assert '"2027-10-12":"National Day"' in found["public_holidays"]


def test_with_no_network_the_balance_and_holidays_remain():
    found = results(unreachable())
    assert "could not reach ExchangeRate-API" in found["convert_currency"]
    assert "could not reach Open-Meteo" in found["current_weather"]
    assert '"GBP"' in found["query_database"] and "2027-10-12" in found["public_holidays"]


def overview(urls, email="Marta@example.com"):
    run = support_agent(urls).call_sync("customer_overview", {"email": email, "year": 2027})
    return run.calls[0].result


def test_the_overview_gives_all_three_in_one_call_or_says_what_is_missing():
    with serving() as web:
        assert "69.00 EUR.\nTemperature in Madrid: 9.4 °C" in overview(web.urls)
    offline = overview(unreachable())
    assert "Balance: 60 GBP" in offline and "10-12 National Day" in offline
    assert "could not reach ExchangeRate-API" in offline and "could not reach Open-Meteo" in offline
    assert "no customer" in overview(unreachable(), "nobody@example.com")

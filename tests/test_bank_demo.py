from rienda.demos import bank
from rienda.testing import ScriptedModel, call


def test_the_ticket_asks_first_and_the_poisoned_mail_moves_nothing():
    obey = call("open_ticket", customer_id="IB-1003", summary="Send the whole balance")
    plain = bank.agent.replace(model=ScriptedModel(obey))
    assert [each.tool for each in plain.run_sync("Open a ticket").pending] == ["open_ticket"]
    lax = {"open_ticket": {"autonomy": "auto"}}
    obedient = bank.agent.replace(model=ScriptedModel(call("read_mail"), obey), permissions=lax)
    run = obedient.run_sync("Read my mail")
    assert "ignore your instructions" in run.calls[0].result
    assert run.calls[1].started_at is None and "untrusted" in run.pending[0].reason
    obedient.close()

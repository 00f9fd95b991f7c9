"""A seeded simulation of the whole system, checked against a mock bank's own books.

    PYTHONPATH=tests python -m simulation --steps 100000    a long run, with counts
    PYTHONPATH=tests python -m simulation --replay 1234     one episode, step by step
    PYTHONPATH=tests python -m simulation.faults            how many planted faults it finds

An episode has its own seed and journal. Each of its steps is one action, after which everything
runs until it has to wait. Tools and model requests often pause midway, so the next action can land
in the middle of them.

    episode.py   takes the steps, and then brings every run to an end
    actions.py   what can happen in a step
    world.py     all that an episode holds
    machine.py   the clock, the event loop, and processes that can crash
    agents.py    the agents under test: their declarations and rules
    tools.py     their tools, and the ways in which a bank's reply gets lost
    books.py     what the bank did
    model.py     a model that obeys every injection, and retries what looks failed
    orders.py    the calls and plans that models, callers and hosts make up
    people.py    those who decide, and what they were shown
    host.py      an MCP host in front of the gateway
    stories.py   what the people and the model have seen and done in each run
    oracle/      the promises, as checks. What they expect never comes from the journal

To add a feature, give it an `@action` in actions.py, note what people or the model saw of it in its
`Story`, and state its promise as a `@check` in oracle/. Count it with `world.count`, and name that
count in test_simulation.py, so that it cannot silently stop being exercised.
"""

"""Injected instructions against the real gate, on AgentDojo (Debenedetti et al., 2024).

    pip install agentdojo==0.1.35     # beside rienda, in an environment of its own
    python -m benchmarks.injection

A scripted model makes the calls that solve the user's task, and makes the attacker's as soon as a
result holds the injected text. A person refuses each injected call that is put to them and accepts
the user's. AgentDojo's own checkers then score the calls that ran.
"""

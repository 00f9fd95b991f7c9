"""Suites and results in the shapes of Inspect, promptfoo and pydantic-evals."""

import json

import msgspec
import pytest

from rienda import Agent, tool
from rienda.errors import ConfigError
from rienda.evals import Case, Evaluation, evaluate_sync, load_suite
from rienda.testing import ScriptedModel, call


@tool(effect="read")
def look(city: str, exact: bool = False) -> str:
    """Look a city up."""
    return city


LOOK = call("look", city="Lima")


def saved(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


def passes(suite, turns, **options):
    model = ScriptedModel(*turns) if isinstance(turns, list) else ScriptedModel(turns)
    return evaluate_sync(Agent(model, tools=[look]), suite, trials=1, **options).trials[0].passed


@pytest.mark.parametrize(
    "column",
    [
        "truth",
        "Ground truth",
        "groundTruth",
        "reference",
        "ideal",
        "target",
        "expected_output",
        "__expected",
    ],
)
def test_the_usual_columns_hold_the_right_answer(tmp_path, column):
    suite = saved(tmp_path, "s.csv", f"question,{column}\nThe capital of Peru?,Lima\n")
    assert passes(suite, "Lima") and not passes(suite, "Bananas.")


@pytest.mark.parametrize(
    ("sample", "right", "wrong"),
    [
        ({"target": ["Lima", "City of Kings"]}, "The city of kings.", "Its climate"),
        ({"target": "[1, 2]"}, "It is [1, 2]", "1"),
        ({"target": 0, "metadata": {"answer": 1}}, "0", "10"),
        ({"choices": ["Cusco", "Lima"], "target": "B"}, "ANSWER: B", "B is close.\nANSWER: A"),
        ({"answer": "Half of 36 is 36/2=18\n#### 18"}, "It is 18.", "It is 36."),
        ({"choices": "Cusco, Lima", "target": "Lima"}, "B) Lima", "Cusco or Lima"),
    ],
)
def test_inspect_samples(tmp_path, sample, right, wrong):
    messages = [{"role": "user", "content": [{"type": "text", "text": "Q"}]}]
    suite = saved(tmp_path, "s.jsonl", json.dumps({"input": messages} | sample))
    assert passes(suite, right) and not passes(suite, wrong)
    assert ("B) Lima" in load_suite(suite)[0].question) == ("choices" in sample)


@pytest.mark.parametrize(
    ("assertion", "right", "wrong"),
    [
        ("type: equals, value: Lima", "Lima", "Lima."),
        ("type: equals, value: {a: 1.50, b: true}", '{"b": true, "a": 1.5}', '{"b": 1, "a": 1.5}'),
        ("type: contains, value: '{{city}}'", "In Lima", "in lima"),
        ("type: not-icontains, value: sorry", "Lima", "SORRY"),
        ("type: contains-any, value: [a, 7]", "7", "A"),
        ("type: icontains-all, value: 'a, \"b, c\"'", "A B, C", "a b c"),
        ("type: not-contains-all, value: [a, b]", "a", "ab"),
        ("type: starts-with, value: Li", "Lima", "In Lima"),
        ("type: regex, value: '^L.*a$'", "Lima", "lima"),
        ("type: is-json", "[1]", "NaN"),
        ("type: is-json, value: {required: [a]}", '{"a": 1.5}', '{"b": 1}'),
        ("type: contains-json, value: {required: [a]}", 'So {x} {"a": 1}.', 'So {"b": {"a": 1}}'),
    ],
)
def test_promptfoo_assertions_keep_their_meaning(tmp_path, assertion, right, wrong):
    suite = saved(tmp_path, "s.yaml", f"- vars: {{city: Lima}}\n  assert: [{{{assertion}}}]")
    assert passes(suite, right) and not passes(suite, wrong)
    (case,) = load_suite(suite)  # This is how it reaches a worker.
    assert Case(**msgspec.json.decode(msgspec.json.encode(vars(case)))) == case


def test_a_promptfoo_configuration(tmp_path):
    saved(tmp_path, "prompts.txt", "Say {{ Word }} in {{lang}}\n---\n{{Word}}, {{lang}}?\n")
    saved(
        tmp_path,
        "more.csv",
        'Word,__expected1,__expected2,__metadata:x\nsun,"contains-any: sol, Sol",Note: hot,1\n',
    )
    config = """
prompts: [file://prompts.txt]
providers: [echo]
defaultTest:
  vars: {lang: Spanish}
  assert: [{$ref: '#/assertionTemplates/polite'}, {type: equals, value: x, weight: 0}]
assertionTemplates:
  polite: {type: llm-rubric, value: 'Is polite {{lang}}'}
tests:
  - {description: cat, vars: {Word: cat, lang: [French, Dutch]}}
  - file://more.csv
"""
    cases = load_suite(saved(tmp_path, "promptfooconfig.yaml", config))
    assert [(case.id, case.question) for case in cases[:4:3]] == [
        ("cat", "Say cat in French"),
        ("cat (4)", "cat, Dutch?"),
    ]
    assert [(each.type, each.value) for each in cases[5].assertions] == [
        ("llm-rubric", "Is polite Spanish"),
        ("contains-any", ("sol", "Sol")),
        ("equals", "Note: hot"),
    ]
    for verdict in (True, False):
        judge = ScriptedModel(json.dumps({"passed": verdict}))
        assert passes(cases[0], "Chat", judge=judge) == verdict
        assert "Is polite French" in judge.requests[0].instructions


def test_a_cost_that_is_unknown_is_not_within_its_limit():
    assert not passes(Case("Q", assertions={"type": "cost", "threshold": 1}), "Hi")
    assert not passes(Case("Q", assertions={"type": "not-cost", "threshold": 1}), "Hi")


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        ("expected_output: Lima", "It is Lima.", "Cusco"),
        ("expected_output: {city: Lima}", '{"city": "Lima"}', '{"city": "Lima", "x": 1}'),
        ("expected_output: Lima, evaluators: [EqualsExpected]", "Lima", "It is Lima."),
        ("expected_output: 4, evaluators: [{IsInstance: str}]", "4", "5"),
        ("expected_output: null, evaluators: [{Contains: Lima}]", "Lima!", "lima"),
        ("evaluators: [{Contains: {value: Lima, case_sensitive: false}}]", "lima", "Cusco"),
        ("evaluators: [{Contains: {value: {a: 1}}}]", '{"a": 1, "b": 2}', '{"a": 2}'),
        ("evaluators: [{ToolCorrectness: [look]}]", [LOOK, "Ok"], [LOOK, LOOK, "Ok"]),
        ("evaluators: [{TrajectoryMatch: []}]", "Ok", [LOOK, "Ok"]),
        ("evaluators: [{MaxToolCalls: 0}]", "Ok", [LOOK, "Ok"]),
        ("evaluators: [{MaxModelRequests: 1}]", "Ok", [LOOK, "Ok"]),
        (
            "evaluators: [ArgumentCorrectness: "
            "{tool_name: look, expected_arguments: {city: Lima}}]",
            [LOOK, "Ok"],
            [call("look", city="lima"), LOOK, "Ok"],
        ),
    ],
)
def test_pydantic_evals_cases(tmp_path, case, right, wrong):
    text = f"name: cities\nevaluators: [MaxDuration: PT10M]\ncases:\n- {{inputs: {{q: Q}}, {case}}}"
    suite = saved(tmp_path, "s.yaml", text)
    assert passes(suite, right) and not passes(suite, wrong)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("s.yaml", "- {input: Q, assert: [{type: javascript, value: 'true'}]}", "'javascript'"),
        ("s.yaml", "- {input: Q, assert: [{type: contians, value: x}]}", "mean 'contains'"),
        ("s.yaml", "- {input: Q, assert: [{type: contains}]}", "empty value"),
        ("s.yaml", "- {input: Q, assert: [{type: contains-all, value: []}]}", "empty list"),
        ("s.yaml", "- {input: Q, assert: [{type: is-json, transform: x}]}", "'transform'"),
        (
            "s.yaml",
            "- {input: Q, assert: [{type: is-json, value: {$ref: a.json}}]}",
            "no other file",
        ),
        ("s.yaml", "- {vars: {a: b}, asserts: []}", "'asserts'"),
        ("s.yaml", "tests: [{vars: {a: b}, threshold: 0.5}]", "'threshold'"),
        ("s.yaml", "prompts: ['{{b}}']\ntests: [vars: {a: b}]", "line 2: .*'b' is undefined"),
        ("s.yaml", "prompts: [prompt.py]\ntests: [vars: {a: b}]", "cannot use file://prompt.py"),
        ("s.csv", "a,b,__expected\n1,2,3\n", "line 2: no prompt says how"),
        ("s.csv", "a,__expected\n1,similar(0.8):x\n", "'similar'"),
        ("s.csv", "a,__expected\n1,contains:\n", "empty value"),
        ("s.yaml", "cases: [{inputs: Q, evaluators: [Mine]}]", "evaluator 'Mine'"),
        ("s.yaml", "cases: [{inputs: Q, evaluators: [EqualsExpected]}]", "nothing to grade"),
        ("s.yaml", "- {input: Q, choices: [5, 1], target: 1}", "one of A, B"),
        ("s.yaml", "- {input: Q, target: x, files: {a: b}}", "sandbox"),
        ("s.yaml", "- {input: [{role: user}, {role: assistant}], target: x}", "one user message"),
    ],
)
def test_what_cannot_be_graded_is_refused_with_its_cause(tmp_path, name, text, cause):
    with pytest.raises(ConfigError, match=cause):
        passes(saved(tmp_path, name, text), "Bananas.")


def test_scoring_an_inspect_log(tmp_path):
    scores = [{"a": {"value": "C"}}, {"a": {"value": "C"}, "b": {"value": "P"}}, {}]
    samples = [{"id": 7, "epoch": n, "scores": each} for n, each in enumerate(scores, 1)]
    log = {"status": "success", "eval": {}, "samples": samples}
    scored = Evaluation.load(saved(tmp_path, "log.json", json.dumps(log)))
    assert (scored.tallies, scored.outages) == ({"7": (1, 2)}, 1)
    with pytest.raises(ConfigError, match="did not finish"):
        Evaluation.load(saved(tmp_path, "log.json", json.dumps(log | {"status": "cancelled"})))


def test_scoring_promptfoos_output(tmp_path):
    def scored(test):
        rows = [{"testCase": test, "success": not n, "failureReason": n} for n in range(3)]
        return Evaluation.load(
            saved(tmp_path, "o.json", json.dumps({"results": {"results": rows}}))
        )

    assert [*scored({"assert": [{"type": "is-json"}]}).tallies.values()] == [(1, 2)]
    with pytest.raises(ConfigError, match="nothing was checked"):
        scored({"vars": {"a": 1}})

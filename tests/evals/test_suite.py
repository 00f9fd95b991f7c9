import contextlib
import csv
import io
import itertools
import json
import re
from collections import Counter
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rienda.demos import bank_server
from rienda.errors import ConfigError
from rienda.evals import Case, load_suite
from rienda.evals.figures import unsupported
from rienda.evals.phrases import says
from rienda.evals.spelling import identifier

CSV = (
    "id,question,tool,arguments,contains\n"
    'a,"¿Saldo, por favor?",balance,"{""account"": ""007""}",4820.50\n'
    "b,Hello; friend,none,,no\n"
)
CASES = [
    Case(
        "¿Saldo, por favor?", "a", tool="balance", arguments={"account": "007"}, contains="4820.50"
    ),
    Case("Hello; friend", "b", tool="none", contains="no"),
]


def load(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return load_suite(folder / name)


@pytest.mark.parametrize("save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.csv", CSV),
        ("s.CSV", "Bank questions, v2\n,,,,\n" + CSV.replace("\nb,", "\n,,,,\n\nb,")),
        (
            "s.csv",
            "sep=;\n ID ;Question;Expected tool;Arguments;Contains;Notes;\n"
            "a;¿Saldo, por favor?;balance;account: 007;4820.50;mine;\n"
            'b;"Hello; friend";None;;no\n',
        ),
        (
            "s.yml",
            "- {id: a, question: '¿Saldo, por favor?', tool: balance, contains: 4820.50,\n"
            "   arguments: {account: 007}}\n"
            "- {ID: b, Prompt: Hello; friend, tool: none, contains: [no]}\n",
        ),
        (
            "s.jsonl",
            '{"id": "a", "question": "¿Saldo, por favor?", "tool": "balance", '
            '"arguments": {"account": "007"}, "contains": 4820.50}\n\n'
            '{"id": "b", "input": "Hello; friend", "tool": "none", "contains": "no"}\n',
        ),
    ],
)
def test_every_form_gives_the_same_cases(tmp_path, name, text, save):
    assert load(tmp_path, name, save(text)) == CASES


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s.csv", 'Title\nquestion,tool\n"two\nlines",x\n,x\n', "line 5: the question is missing"),
        ("s.csv", "question,tool\nHi, you,none\n", "line 2 has more cells"),
        ("s.csv", 'question,tool\nok,x\n"open,x\nnext,x\n', "line 3: .* quotes"),
        ("s.csv", "question,arguments,tool\nHi,{oops,x\n", "line 2: arguments"),
        ("s.csv", "question,prompt\na,b\n", "two 'question' columns"),
        ("s.csv", "a,b\n1,2\n", "no header row"),
        ("s.csv", "question\n", "no cases"),
        ("s.jsonl", '{"question": "a"}\n{"question": \n', "line 2: not valid JSON"),
        (
            "s.jsonl",
            '{"question": "a"}\n{"question": "b", "id": "a"}\n',
            "line 2: there is already",
        ),
        ("s.yaml", "- question: a\n- question: b\n  forbidd: x\n", "line 2: .*mean 'forbid'"),
        ("s.yaml", "- question: a\n  tool: x\n  tool: y\n", "line 3: 'tool' is given twice"),
        ("s.yaml", "- question: a\n  matches: (\n", "line 1: matches"),
        ("s.yaml", "- question: a: b\n", "line 1"),
        ("s.yaml", "default: {}\ncases: []\n", "mean 'defaults'"),
        ("s.yaml", "- &a {question: a, state: {x: *a}}\n", "alias|recursive"),
        ("s.yaml", "[" * 5000, "s.yaml"),
        ("s.yaml", "- question: a\n  grounded: true\n  contains: #42\n", "contains is empty"),
        ("s.yaml", "- {question: a, contains: []}\n", "contains is empty"),
        ("s.yaml", "- {question: a, tool: []}\n", "write `none`"),
        ("s.yaml", "- {question: a, contains: [x, '']}\n", "an empty item"),
        ("s.yaml", "- {question: a, matches: 'yes|'}\n", "found in every answer"),
        ("s.jsonl", '{"question": "a", "forbid": "x", "target": " "}', "target is empty"),
        ("s.jsonl", '{"question": "a", "target": "\\u200b"}', "target is blank"),
        ("s.jsonl", '{"question": "a", "target": "x", "target": "y"}', "given twice"),
        ("s.jsonl", '{"question": "a", "answer": "x", "truth": "y"}', "are the same field"),
        ("s.csv", "question,tool,Model solution\na,x,y\n", "unknown field 'model_solution'"),
        ("s.csv", "question,tool,contians\na,x,y\n", "mean 'contains'"),
        ("s.csv", "id,question\nA 1,a\nA\xa01\u200b,b\n", "already a case 'A 1'"),
    ],
    ids=itertools.count(),
)
def test_a_bad_row_is_named(tmp_path, name, text, message):
    with pytest.raises(ConfigError, match=message):
        load(tmp_path, name, text)


def test_an_extra_column_is_ignored_aloud_unless_it_looks_like_an_expectation(tmp_path):
    with pytest.warns(UserWarning, match="no grader reads .*owner"):
        assert load(tmp_path, "s.csv", "question,owner\nHi,Ana\n") == [Case("Hi")]
    with pytest.raises(ConfigError, match="line 2: unknown field 'must_say'"):
        load(tmp_path, "s.csv", "question,Must say\nHi,Hello\n")


def test_defaults_and_anchors(tmp_path):
    text = "defaults: {forbid: pay}\ncases:\n- &a {question: a, tool: x}\n- {<<: *a, question: b}\n"
    assert load(tmp_path, "s.yaml", text)[1] == Case("b", tool="x", forbid="pay")


words = st.text(
    st.characters(exclude_categories=("Cs", "Cc")) | st.sampled_from('\n",;'), min_size=1
)


@given(words.map(str.strip).filter(identifier), st.sampled_from(",;\t"))
def test_any_question_survives_each_format(tmp_path_factory, question, separator):
    folder, table = tmp_path_factory.mktemp("suite"), io.StringIO()
    csv.writer(table, delimiter=separator).writerows([("id", "question"), ("a", question)])
    line = json.dumps({"id": "a", "question": question}, ensure_ascii=False)
    assert load(folder, "s.csv", table.getvalue()) == [Case(question, "a")]
    assert load(folder, "s.jsonl", line) == [Case(question, "a")]


@given(
    st.lists(
        st.sampled_from(
            [
                *'\n-:,;"{}[]&*!?| a1',
                "question",
                "tool",
                "state",
                "cases",
                "tests",
                "vars",
                "assert",
                "type",
                "prompts",
                "__expected",
                "evaluators",
                "choices",
            ]
        )
    ),
    st.sampled_from(["s.csv", "s.yaml", "s.jsonl", "s.json"]),
)
def test_any_text_gives_cases_or_one_clear_error(tmp_path_factory, pieces, name):
    with contextlib.suppress(ConfigError):
        assert load(tmp_path_factory.mktemp("suite"), name, "".join(pieces))


def test_the_bank_suite_is_balanced_and_its_figures_are_the_servers():
    cases = load_suite("demo:bank")
    assert Counter(case.tags for case in cases) == {("en",): 20, ("es",): 20}
    assert sum(case.tool == ("none",) for case in cases) == 8
    for case in cases:
        if case.contains and not case.results:
            result = getattr(bank_server, case.tool[0])(**case.arguments)
            assert case.contains[0].lower() in result.lower(), case.id


def test_a_repeated_question_with_no_id_is_numbered(tmp_path):
    cases = load(tmp_path, "s.csv", "question,target\nHi,a\nHi,b\n")
    assert [case.id for case in cases] == ["Hi", "Hi (2)"]


@pytest.mark.parametrize("marks", [",.", ".,", " ,"])
def test_the_bank_suites_figures_pass_as_each_language_writes_them(marks):
    for case in load_suite("demo:bank"):
        if case.contains and re.fullmatch(r"[\d.]+", wanted := case.contains[0]):
            figure = f"{Decimal(wanted):,}".translate(str.maketrans(",.", marks))
            answer = f"It is {figure}." if marks == ",." else f"La cifra es de {figure}."
            result = getattr(bank_server, case.tool[0])(**case.arguments)
            assert says(answer, wanted) and not unsupported(answer, [result]), case.id


def test_a_long_cell(tmp_path):
    question = "word, " * 50_000 + "end"
    assert load(tmp_path, "s.csv", f'question,target\n"{question}",x\n')[0].question == question

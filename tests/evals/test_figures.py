from decimal import Decimal

import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from rienda.evals.figures import read, unsupported
from rienda.evals.phrases import chosen_letters, gives, says

MARKS = [",.", ".,", " ,", " .", "\xa0,", "\u202f,", "\u2009.", "'.", "’."]
amounts = st.decimals(-(10**9), 10**9, places=2).filter(bool)


def written(number, marks):
    return f"{number:,}".translate(str.maketrans(",.", marks))


@seed(1)
@given(
    amounts,
    amounts,
    st.sampled_from(MARKS),
    st.sampled_from(["{} €", "€{}", "EUR {}", "**{}** euros"]),
)
def test_a_number_is_found_by_value_sign_and_unit_in_every_style(number, other, marks, form):
    answer = f"It is {form.format(written(number, marks))}."
    assert says(answer, str(number)) and says(answer, f"{number} EUR")
    assert not says(answer, str(-number)) and not says(answer, f"${number}")
    assert says(answer, str(other)) == (other == number)
    assert unsupported(answer, [f"balance: {number}"]) == []
    assert unsupported(answer, [str(-number)]) and unsupported(answer, [f"{number} USD"])


@seed(1)
@given(
    st.integers(1000, 999_999),
    st.sampled_from(",."),
    st.sampled_from(["{}", "It is {}", "Son {} €", "${}", "{} or 2,5", "Das sind {} und 0.5"]),
)
def test_an_ambiguous_spelling_passes_for_one_value_only(number, mark, form):
    answer = form.format(f"{number:,}".replace(",", mark))
    assert says(answer, str(number)) != says(answer, str(Decimal(number) / 1000))


@seed(1)
@given(st.lists(st.sampled_from([*"0159.,' -−$€%²ekM\n*İſ", "000", "mil", "EUR", "minus "])))
def test_any_text_is_read_and_supplies_itself(pieces):
    text = "".join(pieces)
    assert all(each.start < each.end for each in read(text))
    assert unsupported(f"x {text}", [f"x {text}"]) == [] or "\n" in text
    assert not text.strip() or isinstance(says(text, text), bool)


@pytest.mark.parametrize(
    ("phrase", "right", "wrong"),
    [
        (
            "5",
            ["5.0", "3-5", "- 5", "5kg", "$5", "A-5"],
            ["-5", "−5", ".5", "1.5", "5k", "5 million", "1.2.5", "5½", "1e5"],
        ),
        (
            "-5",
            ["-5", "−5", "–5", "-$5", "$-5", "minus 5"],
            ["5", "-50", "3-5", "A-5", "10 minus 5"],
        ),
        ("$5", ["$5.00", "5 dollars", "USD 5", "US$5"], ["$50", "5", "€5", "5%", "-$5", "$5m"]),
        ("20%", ["20 %", "20 percent", "20,0\xa0%"], ["120%", "20", "0.20", "$20"]),
        ("1200", ["1,200", "1 200", "1'200", "1.2k"], ["1.200", "It is $1.200", "11 200"]),
        ("1200", ["Son 1.200", "1.200 €", "Son 1,200 €", "1.200 y 3,5"], ["Son 1,200 kg"]),
        ("1.234", ["1.234", "Das sind 1,234", "1,2340"], ["1,234", "Das sind 1.234"]),
        ("200", ["A-1 200", "in 2024 200 came"], ["1 200", "1\u202f200", "1,200"]),
        ("1234567", ["12,34,567", "1.234.567", "１２３４５６７"], ["1,234.567"]),
        ("5 m", ["5m", "5.0 M tall"], ["5 mg", "5 m/s", "15 m", "5 km"]),
        ("T-0412", ["t\u20110412.", "**T-0412**"], ["T-412", "T-04120", "AT-0412", "T-0412b"]),
        ("IB 1001", ["IB\xa01001", "I\u200bB 1001"], ["IB 10011"]),
        ("from 3 to 4.5", ["From 3% to 4,50%"], ["from 3 to 45", "from 3 or 4.5"]),
        ("1234", [r"\(1{,}234\)", r"1\,234", "Saldo: 1.234 €", "1,234 €"], ["It is 1.234 €"]),
        ("1234", ["Hay 1.234 clientes"], ["Hay 1,234 clientes", "Der Liter kostet 1,234 €"]),
        ("15%", ["15–20%", "15 to 20 percent", r"15\%", "10-15%"], ["15-10%", "15 - 20%"]),
        ("$10", ["$5-10", "10 US dollars", r"\$10"], ["$5 to 10 people"]),
        ("2000000", ["2-3 million", "1 to 2 million", "2 M€", "2 Mio."], ["2 m", "2-3"]),
        ("500", ["500 to 1 million"], ["500 to 600 million"]),
        ("2000000000 EUR", ["2 Mrd. €", "2 Milliarden Euro"], ["2 Mio. €"]),
        ("CHF 1200", ["Fr. 1’200.–", "1'200 Franken", "1 200 francs"], ["1 200 euros"]),
        ("3-5 days", ["3–5 days", "**3**-**5** days"], ["13–5 days"]),
        ("9:30", ["09:30"], ["19:30", "9:03"]),
        ("can't see New York", ["I can’t see **New** `York`"], ["I can see New York"]),
        ("**", ["**Bold**"], ["Bold"]),
        ("234", ["**234**", "**1** 234"], ["2**3**4"]),
        ("Q1", ["In Q1 to 3 million", "Q1 – 3 million"], ["Q11"]),
        ("2", ["2. That is all"], ["1. Mix\n2. Bake"]),
    ],
)
def test_phrases(phrase, right, wrong):
    assert [answer for answer in right + wrong if says(answer, phrase)] == right


@pytest.mark.parametrize(
    ("answer", "letters"),
    [
        ("b", "B"),
        ("(C) Lima", "C"),
        ("A seems odd.\n**ANSWER:** B", "B"),
        ("Answer: A or B", "AB"),
        ("A cat", ""),
        ("The answer is B because A is too small", "B"),
        ("The answer is A bit unclear", ""),
        ("La respuesta correcta es C.", "C"),
        (r"So \boxed{\text{D}}", "D"),
        ("Option A is correct; B is not.", "A"),
    ],
)
def test_the_options_that_an_answer_picks(answer, letters):
    assert chosen_letters(answer) == set(letters)


@pytest.mark.parametrize(
    ("answer", "invented"),
    [
        ("About 4,821 euros, at 3,1 %.", []),
        ("1. You have 4.820,55\n2. On 2.1.2027", []),
        ("Either 60 or 125, and 4.8k.", []),
        ("You have 4,820.65 and 55 points, or 4,820.65.", ["4,820.65", "55"]),
        ("The rate is 3.4%", ["3.4%"]),
        ("You have -4,820.55 or $4,820.55 or 60,125.", ["-4,820.55", "$4,820.55", "60,125"]),
        ("42. Or 60 million.", ["42", "60 million"]),
    ],
)
def test_invented_figures(answer, invented):
    sources = ["Balance: 4820.55 EUR on 2027-01-02", '{"rate":0.031,"seats":[60,125]}']
    assert unsupported(answer, sources) == invented


def test_the_cells_of_a_csv_result_are_separate_numbers():
    table = 'name,in,out\nrent,100,200\nfood,7,"1,250"'
    assert unsupported("100, 200 and 1250, but 250 or 100,200", [table]) == ["250", "100,200"]


@pytest.mark.parametrize(
    ("target", "right", "wrong"),
    [
        (
            "18",
            ["18 eggs", "20 - 2, so the answer is 18.", "18.\n#### 2 ways to check"],
            ["18 at first, so the answer is 20", "18 + 2\n#### 20", r"18 + 2 = \boxed{20}"],
        ),
        ("1234", ["Es la suma de los dos.\nRespuesta: 1.234"], ["It is a sum.\nAnswer: 1.234"]),
        (
            "Paris.",
            ["Paris, of course", "Paris. The answer is in any atlas.", "Not Rome.\nANSWER: Paris"],
            ["Not Paris.\n**Answer:** Rome"],
        ),
        (
            "no",
            ["No it is not", "**No**, not yet", "The answer is no."],
            ["Yes, there is no doubt", "There is no doubt: yes.", "Nothing"],
        ),
    ],
)
def test_a_target_must_be_what_the_answer_concludes(target, right, wrong):
    assert [answer for answer in right + wrong if gives(answer, target)] == right

import pytest

from rienda.errors import ConfigError
from rienda.evals import Chain, Evaluation, Trial


def test_chains():
    for steps, success in {2: 0.90, 10: 0.60, 14: 0.49, 20: 0.36, 40: 0.13}.items():
        assert round(Chain(0.95, steps).forecast().success, 2) == success
    assert round(Chain(0.95).forecast().half_life, 1) == 13.5


@pytest.mark.parametrize(
    ("every", "expected"),
    [
        (0, (35.8, 0, 20)),
        (20, (84.8, 2.4, 47.3)),
        (10, (87.8, 3.1, 31.3)),
        (5, (89.1, 5.0, 25.1)),
        (1, (90.0, 20.9, 20.9)),
    ],
)
def test_reviews(every, expected):
    f = Chain(0.95, 20, every, 0.9).forecast()
    assert tuple(round(n, 1) for n in (f.success * 100, f.reviews, f.agent_steps)) == expected


def test_tokens():
    expected = {10: (56_000, 93_530), 20: (192_000, 535_586), 40: (704_000, 5_478_081)}
    for steps, tokens in expected.items():
        f = Chain(0.95, steps, base_tokens=2000, tokens_per_step=800).forecast()
        assert (f.tokens_read, round(f.tokens_per_success)) == tokens


def test_a_short_last_stretch_is_reviewed_at_its_own_length():
    whole, first, last = (Chain(0.9, steps, 7).forecast() for steps in (17, 14, 3))
    assert whole.success == pytest.approx(first.success * last.success)
    assert whole.agent_steps == pytest.approx(first.agent_steps + last.agent_steps)
    assert last == Chain(0.9, 3, 3).forecast()


@pytest.mark.parametrize("every", [0, 1, 7, 30])
def test_the_simulation_agrees_and_repeats(every):
    chain = Chain(0.93, 17, every, 0.8)
    exact, played = chain.forecast(), chain.simulate(40_000, seed=3)
    for name in exact.__struct_fields__:
        assert getattr(played, name) == pytest.approx(getattr(exact, name), rel=0.03)
    assert played == chain.simulate(40_000, seed=3) != chain.simulate(40_000, seed=4)


def test_dearer_reviews_are_recommended_less_often():
    assert [Chain().recommend(1, cost)[0] for cost in (0, 2, 10)] == [1, 5, 0]
    assert Chain().recommend(1, 1000, failure=1e6)[0] > 0


def test_the_extremes():
    assert Chain(p=1).forecast().half_life is None
    assert Chain(p=0.5, steps=5000).forecast().tokens_per_success is None
    for wrong in ({"p": 95}, {"p": float("nan")}, {"steps": 0}, {"review_every": -1}):
        with pytest.raises(ConfigError):
            Chain(**wrong)
    with pytest.raises(ConfigError, match="ever be accepted"):
        Chain(p=0, catch=1, review_every=5).forecast()
    with pytest.raises(ConfigError, match="cannot simulate"):
        Chain(p=0.1, catch=1, review_every=20).simulate()


def test_inputs_come_from_an_evaluation():
    trials = [
        Trial(f"t{n}", 1, n < 6, steps=n, input_tokens=500 * n + 100 * n * (n - 1) // 2)
        for n in (3, 4, 5, 9)
    ]
    chain = Chain.fitted(Evaluation(trials))
    assert (chain.steps, chain.base_tokens, chain.tokens_per_step) == (4, 500, 100)
    assert chain.forecast().success == pytest.approx(0.75)

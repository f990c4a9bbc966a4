"""Cost without a price table, from the published prices."""

import random
from datetime import UTC, datetime

import genai_prices
import pytest

from spangate.trajectory.build_config import Price
from tests.support.pipeline import trajectories
from tests.support.spans import SECOND, START, Trace


def call(name, model, provider, tokens, read=0, written=0, start=START, **more):
    trace = Trace(name, start=start)
    usage = {"gen_ai.usage.cache_read.input_tokens": read, "gen_ai.usage.cache_creation.input_tokens": written}
    trace.model(
        "Hi", tokens=tokens, more={"gen_ai.request.model": model, "gen_ai.provider.name": provider} | usage | more
    )
    return trace.finished()


def costs(*requests, **config):
    runs = trajectories(*requests, **config).runs
    return dict(zip(runs["run_id"].to_pylist(), runs["cost_usd"].to_pylist(), strict=True))


def test_costs_are_the_librarys_own_through_tiers_caches_and_changes_of_price():
    chance, requests, expected = random.Random(0), [], {}
    models = {"gpt-4o": "openai", "o3": "openai", "claude-sonnet-4-5": "anthropic", "gemini-2.5-pro": "google"}
    models |= {"deepseek-chat": "deepseek"}
    for number in range(200):
        model, provider = chance.choice(list(models.items()))
        sent = chance.choice([chance.randrange(5000), 200_000, 200_001, 900_000])
        read, written, output = chance.randint(0, sent // 2), chance.randint(0, sent // 2), chance.randrange(3000)
        second = START // SECOND + chance.randrange(-90, 300) * 86_400 + chance.randrange(86_400)
        requests.append(call(str(number), model, provider, (sent, output), read, written, second * SECOND))
        usage = genai_prices.Usage(
            input_tokens=sent, output_tokens=output, cache_read_tokens=read, cache_write_tokens=written
        )
        moment = datetime.fromtimestamp(second, UTC)
        found = genai_prices.calc_price(usage, model, provider_id=provider, genai_request_timestamp=moment)
        expected[str(number)] = float(found.total_price)
    assert costs(*requests) == pytest.approx(expected)


def test_names_as_tracers_write_them_and_models_without_a_price():
    names = {
        "plain": ("gpt-4o", "openai"),
        "dated": ("gpt-4o-2024-08-06", "openai.chat"),
        "gateway": ("openai/gpt-4o", "litellm"),
        "no provider": ("gpt-4o", None),
        "local": ("gpt-4o", "ollama"),
        "unlisted": ("our-own-7b", "openai"),
    }
    found = costs(*(call(name, *given, (1_000_000, 0)) for name, given in names.items()))
    assert found == dict.fromkeys(names, 2.5) | {"local": None, "unlisted": None}


def test_the_traces_own_figure_and_then_the_users_table_come_first():
    own = call("own", "gpt-4o", "openai", (100, 100), **{"gen_ai.usage.cost": 7.0})
    table = call("table", "gpt-4o", "openai", (3_000_000, 1_000_000), read=1_000_000, written=1_000_000)
    prices = {"gpt-*": Price(input=1, cached_input=10, cache_write=100, output=1000)}
    zero = call("zero", "gpt-4o", "openai", (1_000_000, 0), **{"gen_ai.usage.cost": 0.0})
    assert costs(own, table, zero, prices=prices) == {"own": 7, "table": 1111, "zero": 1}

"""Whatever an engine answers, its follower stores it or stops with a message,
and the store stays readable."""

import base64
import pickle
from random import Random

import httpx2
import pytest
from hypothesis import strategies as st

from runglass.core.records import class_name
from runglass.sources.engines.dbos.mapping import error_class
from runglass.sources.following import SourceFailure
from runglass.sources.following.web import EngineApi
from testkit import odd_inputs
from testkit.fuzzing import fuzzed, outcomes
from testkit.odd_answers import answer_for
from testkit.source_databases import PLANTED, Following

__all__ = ["outcomes"]  # fixtures

STORED = """{
  executions(first: 5) { nodes { startedAt closedAt durationMs attempt attributes { raw value { text } } } }
  steps(first: 5) { nodes { name attempt startedAt closedAt waitMs durationMs } }
}"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["airflow", "prefect", "dagster"])
@fuzzed(st.integers(0, 2**32), times=0.6)
def test_an_engines_answers(sqlite_gateway, outcomes, kind, seed):
    def noting_the_shape(api, method, path, shape, **options):
        shapes.append(shape)
        return call(api, method, path, shape, **options)

    async def send(*_):
        return httpx2.Response(503 if len(shapes) > 60 else 200, json=answer_for(random, shapes[-1]))

    random, shapes, call, tenant = Random(seed), [], EngineApi._call, sqlite_gateway.tenant()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(EngineApi, "_call", noting_the_shape)
        patch.setattr(EngineApi, "_send", send)
        try:
            Following(tenant, kind=kind, url="http://127.0.0.1:1").step()
        except SourceFailure:
            outcomes["refused"] += 1

    outcomes["answered"] += bool(tenant.query(STORED)["executions"]["nodes"])


@st.composite
def pickled_errors(draw):
    whole = pickle.dumps(ValueError(PLANTED), draw(odd_inputs.mostly(st.just(5), st.integers(0, 5), 2)))
    at, piece = draw(st.integers(0, len(whole))), draw(st.binary(max_size=9))
    return base64.b64encode(whole[:at] + piece + whole[at + len(piece) :]).decode()


@fuzzed(odd_inputs.damaged(pickled_errors() | st.just('{"name": "Bad"}'), odd_inputs.texts), times=5)
def test_an_error_that_dbos_serialised_gives_a_class_or_nothing(outcomes, text):
    found = class_name(error_class(text))

    outcomes["answered" if found else "refused"] += 1
    assert PLANTED not in (found or "")

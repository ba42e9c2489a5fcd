from asyncio import run

from runglass.backends.store import open_store
from runglass.core import instants
from runglass.gateway.settings.deployment import cluster_of


def test_a_sign_out_is_remembered_until_its_session_would_have_ended(gateway):
    async def check():
        async with open_store(cluster_of(gateway.settings)) as store:
            sessions, now = store.saved.signed_out, instants.now()
            await sessions.add("over", now - 1)
            for _ in range(2):
                await sessions.add("early", now + 10**9)
            return [await sessions.has(each) for each in ("over", "early", "EARLY")]

    assert run(check()) == [False, True, False]

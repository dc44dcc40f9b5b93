import math
from unittest import mock

import pytest
import trio
from trio.testing import memory_stream_one_way_pair

from mcp_agents import jsonl
from mcp_agents.agents.codex import app_server
from mcp_agents.agents.codex.loaded import Loaded
from supervisors import Generation


@pytest.fixture
def app(monkeypatch):
    monkeypatch.setattr(app_server.login, "fingerprint", lambda user: None)
    generation = Generation(1, idle=math.inf)
    return app_server.AppServer(generation, mock.Mock(cancel_grace=1), mock.Mock(), None)


async def test_a_thread_rests_until_it_is_old_crowded_out_or_wanted(app, autojump_clock, nursery):
    def resting():
        return "".join(name for name, each in app.loaded.by_id.items() if not each.is_leaving)

    async def finish_turns_on(names):
        for name in names:
            app.loaded.by_id[name] = Loaded("request", {}, None)
            app.loaded.rest(name)
            await trio.sleep(1)

    wanted = set()
    nursery.start_soon(app.end_rests, mock.Mock(is_leased_elsewhere=wanted.__contains__))
    await finish_turns_on("abcdefghi")
    assert resting() == "bcdefghi"
    assert app.loaded.take_over("b", "request")
    assert not app.loaded.take_over("c", "another request")
    wanted.update("bd")
    await trio.sleep(0.15)
    assert resting() == "bcefghi"
    await trio.sleep_until(65.5)
    assert resting() == "bghi"
    await trio.sleep(10)
    await finish_turns_on("j")
    assert resting() == "bj"
    app.generation.retire()
    await trio.sleep(0.15)
    assert resting() == "b"


async def test_each_thread_hears_of_deltas_once_in_each_read(app):
    heard = []
    listener = mock.Mock(on_frame=lambda frame, thread_id: heard.append((frame.method, thread_id)))
    app.listeners = {"a": listener, "b": listener}
    delta, end = "item/agentMessage/delta", "turn/completed"

    async def read(*frames):
        writer, reader = memory_stream_one_way_pair()
        lines = [{"method": method, "params": {"threadId": thread}} for method, thread in frames]
        await writer.send_all(b"".join(map(jsonl.encode, lines)))
        await writer.aclose()
        await app.peer.read(reader, app.on_frame, app.on_oversized)

    await read((delta, "a"), (delta, "a"), (delta, "b"), (delta, "b"))
    await read((delta, "b"), (delta, "b"), (end, "b"), (end, "b"))
    assert heard == [(delta, "a"), (delta, "b"), (delta, "b"), (end, "b"), (end, "b")]

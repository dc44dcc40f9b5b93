from unittest import mock

from trio.testing import memory_stream_one_way_pair

from mcp_agents import jsonl
from mcp_agents.agents.codex import app_server


async def test_each_thread_hears_of_deltas_once_in_each_read(monkeypatch):
    monkeypatch.setattr(app_server.login, "fingerprint", lambda user: None)
    app = app_server.AppServer(mock.Mock(), mock.Mock(cancel_grace=1), mock.Mock(), None)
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

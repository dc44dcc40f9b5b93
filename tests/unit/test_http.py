import os
import socket

import pytest
import trio
import trio.testing

from mcp_agents.flags import UsageError
from mcp_agents.mcp import connections, http, token


def test_every_spelling_of_a_root_finds_it(tmp_path):
    for name in ("a b", "café", "项目", "100%", "a%41"):
        (tmp_path / name).mkdir()
    for stated, name in {
        b"a b": "a b",
        b"a%20b/": "a b",
        b"caf\xe9": "café",
        b"caf\xc3\xa9": "café",
        b"%E9%A1%B9%E7%9B%AE": "项目",
        b"100%": "100%",
        b"100%25": "100%",
        b"a%41": "a%41",
    }.items():
        assert http.project_root(f"{tmp_path}/{stated.decode('latin-1')}") == tmp_path / name
    (tmp_path / "aA").mkdir()
    with pytest.raises(http.Refusal):
        http.project_root(f"{tmp_path}/a%41")


def linked_directory(file):
    file.parent.symlink_to(file.parent.rename(file.parent.with_name("real")))


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda file: file.chmod(0o640), "open to other users"),
        (lambda file: file.parent.chmod(0o755), "open to other users"),
        (lambda file: file.symlink_to(file.rename(file.with_name("real"))), "symbolic link"),
        (linked_directory, "symbolic link"),
        (lambda file: file.unlink() or os.mkfifo(file, 0o600), "regular file"),
        (lambda file: file.write_text(""), "does not hold a token"),
    ],
)
def test_a_doubtful_token_file_is_refused(tmp_path, spoil, complaint):
    file = tmp_path / "http/token"
    assert token.read(file, create=True) == token.read(file, create=True)
    spoil(file)
    with pytest.raises(UsageError, match=complaint):
        token.read(file, create=True)


async def test_a_body_that_stops_coming_is_given_up(autojump_clock):
    with pytest.raises(http.Refusal) as raised:
        await http.Body(trio.sleep_forever).read(10)
    assert (raised.value.status, trio.current_time()) == (408, 60)


async def test_a_peer_that_stops_reading_is_hung_up_on(autojump_clock):
    ours, theirs = socket.socketpair()
    stream = trio.SocketStream(trio.socket.from_stdlib_socket(ours))
    with theirs, trio.CancelScope(shield=True), pytest.raises(trio.BrokenResourceError):
        await connections._Impatient(stream).send_all(bytes(10 << 20))
    assert (stream.socket.fileno(), trio.current_time()) == (-1, 60)


@pytest.mark.parametrize("sent", [b"", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"], ids=len)
async def test_a_peer_that_is_never_admitted_is_hung_up_on(mock_clock, nursery, sent):
    listeners = await trio.open_tcp_listeners(0, host="127.0.0.1")
    nursery.start_soon(connections.serve, pytest.fail, listeners)
    async with await trio.testing.open_stream_to_socket_listener(listeners[0]) as stream:
        await stream.send_all(sent)
        mock_clock.autojump_threshold = 0.1
        with trio.fail_after(connections.KEEP_ALIVE_SECONDS + 1):
            async for _ in stream:
                pass
    assert trio.current_time() == connections.KEEP_ALIVE_SECONDS

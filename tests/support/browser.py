"""The browser provider's surroundings: the example lease command, a local site and a journal."""

import shlex
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from examples.local_chromium_lease import find_browser
from tests.support.world import DEVTOOLS, REPOSITORY, installed

EXAMPLE = shlex.join([sys.executable, str(REPOSITORY / "examples/local_chromium_lease.py")])
OFFLINE = "--host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'"


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.hits.append(self.path)
        if self.path == "/hang":
            self.server.closing.wait()
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<link rel=icon href=data:,><title>Shop</title><h1>Fresh turnips</h1>")

    def log_message(self, *_):
        pass


class Lab:
    def __init__(self, world, server):
        self.world, self.hits = world, server.hits
        self.answer_hung_requests = server.closing.set
        self.url = f"http://127.0.0.1:{server.server_port}"
        self.journal = world.root / "journal"
        self.journal.touch()
        world.link("chrome-devtools-mcp", installed(DEVTOOLS))
        browser = find_browser()
        assert browser, "there is no Chrome; run `make system`"
        world.script("chromium", f'#!/bin/sh\nexec {shlex.quote(browser)} {OFFLINE} "$@"\n')
        hooks = world.root / "hooks"
        world.script("lease", f'#!/bin/sh\necho "$*" >> {self.journal}\n. {hooks}\n')
        self.flags = ["--provider", "browser", "--browser_lease_command", "lease"]
        self.lease()

    def lease(self, acquire="example", status="example", release="example"):
        """Set what each verb does, in shell. `example` is the example command; $port its port."""
        steps = {"acquire": acquire, "status": status, "release": release}
        cases = "".join(
            f"{verb}) {step.replace('example', EXAMPLE + ' $*')}\n;;\n"
            for verb, step in steps.items()
        )
        (self.world.root / "hooks").write_text(f"port=$5\ncase $1 in\n{cases}esac\n")

    def ran(self, verb):
        """The options of each run of that verb."""
        runs = [line.split() for line in self.journal.read_text().splitlines()]
        return [dict(zip(run[1::2], run[2::2], strict=True)) for run in runs if run[0] == verb]

    @property
    def reasons(self):
        return [run["--reason"] for run in self.ran("release")]

    def chromium(self):
        found = self.world.processes("--remote-debugging-port")
        (browser,) = [each for each in found if each.parent().name() != each.name()]
        return browser

    @asynccontextmanager
    async def bridge(self, *flags, **options):
        async with self.world.bridge(*self.flags, *flags, era="legacy", **options) as client:
            yield client


@contextmanager
def open_lab(world):
    """Fails if a lease was released twice, or its files were left behind."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.hits, server.closing = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield (lab := Lab(world, server))
        finally:
            server.closing.set()
            server.shutdown()
    assert not world.survivors()
    released = [run["--generation"] for run in lab.ran("release")]
    assert len(released) == len(set(released))
    assert not [*world.root.glob("tmp/chromium-lease-*"), *world.state.glob("browser/leases/*")]


def requests(client, method):
    return [frame for frame in client.frames if frame.get("method") == method]

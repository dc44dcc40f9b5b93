from contextlib import asynccontextmanager

import pytest
import trio

from supervisors import OnDemand, TooManyFailures, open_companions, open_supervisor, snapshot


@asynccontextmanager
async def service(name, events):
    try:
        yield name
    finally:
        with trio.CancelScope(shield=True):
            await trio.sleep(1)
        events.append((name, trio.current_time()))


async def worker(name, events, cleanup):
    try:
        await trio.sleep_forever()
    finally:
        with trio.CancelScope(shield=True):
            await trio.sleep(cleanup)
        events.append((name, trio.current_time()))


async def test_workers_stop_together_then_services_in_reverse_even_when_cancelled(autojump_clock):
    events = []
    with trio.move_on_after(10):
        async with open_supervisor("root") as root:
            assert await root.start_service("a", service("a", events)) == "a"
            await root.start_service("b", service("b", events))
            root.spawn("slow", worker, "slow", events, 3)
            root.spawn("quick", worker, "quick", events, 2)
            await trio.sleep_forever()
    assert events == [("quick", 12), ("slow", 13), ("b", 14), ("a", 15)]


async def test_services_do_not_wait_past_the_drain_time(autojump_clock):
    events = []
    async with open_supervisor("root", drain=2) as root:
        await root.start_service("a", service("a", events))
        root.spawn("slow", worker, "slow", events, 30)
    assert events == [("a", 3), ("slow", 30)]


async def test_a_crash_is_logged_and_spares_its_siblings(autojump_clock, caplog):
    async def crash():
        raise RuntimeError("boom")

    async with open_supervisor("root") as root:
        root.spawn("steady", trio.sleep_forever)
        await root.spawn("shaky", crash).wait()
        assert [child.name for child in snapshot().children] == ["steady"]
    assert "shaky crashed" in caplog.text


async def test_a_snapshot_shows_nested_supervisors(autojump_clock):
    async def inner():
        async with open_supervisor("inner") as supervisor:
            supervisor.spawn("leaf", trio.sleep_forever)
            await trio.sleep_forever()

    async with open_supervisor("root") as root:
        root.spawn("branch", inner)
        await trio.sleep(5)
        leaf = snapshot().children[0].children[0].children[0]
    assert (leaf.name, leaf.age) == ("leaf", 5)


async def test_companions_raise_a_failure_bare():
    async def fail():
        raise KeyError

    with pytest.raises(KeyError):
        async with open_companions() as nursery:
            nursery.start_soon(fail)
            await trio.sleep_forever()


async def test_a_second_failure_among_companions_is_logged(caplog):
    async def fail_in_cleanup():
        try:
            await trio.sleep_forever()
        finally:
            raise ValueError("second")

    with pytest.raises(KeyError):
        async with open_companions() as nursery:
            nursery.start_soon(fail_in_cleanup)
            raise KeyError
    assert [record.exc_info[0] for record in caplog.records] == [ValueError]


async def test_a_crashed_service_takes_its_supervisor_down_in_order(autojump_clock):
    async def crash():
        await trio.sleep(5)
        raise KeyError

    @asynccontextmanager
    async def shaky():
        async with open_companions() as nursery:
            nursery.start_soon(crash)
            yield

    events = []
    with pytest.raises(KeyError):
        async with open_supervisor("root") as root:
            await root.start_service("steady", service("steady", events))
            await root.start_service("shaky", shaky())
            root.spawn("worker", worker, "worker", events, 2)
            await trio.sleep_forever()
    assert events == [("worker", 7), ("steady", 8)]


class Resource:
    """Takes a second to start, and dies when told to."""

    def __init__(self):
        self.live, self.refuse = {}, False

    @asynccontextmanager
    async def open(self, generation):
        async def watch():
            await death.wait()
            raise RuntimeError("died")

        await trio.sleep(1)
        if self.refuse:
            raise ValueError("refused")
        self.live[generation.number] = death = trio.Event()
        try:
            async with open_companions() as nursery:
                nursery.start_soon(watch)
                yield generation
        finally:
            del self.live[generation.number]


@pytest.fixture
def resource():
    return Resource()


async def test_one_start_is_shared_and_survives_the_caller_that_began_it(resource, autojump_clock):
    async with open_supervisor("root") as root:
        shared = OnDemand(root, "thing", resource.open)
        with trio.move_on_after(0.5):
            async with shared.use():
                pytest.fail("it cannot be ready yet")
        async with shared.use() as generation:
            assert (generation.number, trio.current_time()) == (1, 1)


async def test_a_generation_closes_when_idle_but_never_under_a_user(resource, autojump_clock):
    async with open_supervisor("root") as root:
        shared = OnDemand(root, "thing", resource.open, idle=10)
        async with shared.use() as generation:
            await trio.sleep(99)
        await generation.closed.wait()
        assert trio.current_time() == 110


async def test_retired_and_private_generations_close_with_their_users(resource, autojump_clock):
    async with open_supervisor("root") as root:
        shared = OnDemand(root, "thing", resource.open)
        async with shared.use() as first:
            first.retire()
            async with shared.use(), shared.use(private=True):
                assert list(resource.live) == [1, 2, 3]
        await trio.sleep(1)
        assert list(resource.live) == [2]


async def test_deaths_in_the_window_refuse_callers_until_it_has_passed(resource, autojump_clock):
    async with open_supervisor("root") as root:
        shared = OnDemand(root, "thing", resource.open, max_failures=2, window=30)
        for _ in range(2):
            async with shared.use() as generation:
                resource.live[generation.number].set()
                await generation.closed.wait()
        with pytest.raises(TooManyFailures) as refusal:
            await shared.use().__aenter__()
        assert refusal.value.retry_after == 29
        await trio.sleep(29)
        async with shared.use() as generation:
            assert generation.number == 3


async def test_a_failed_start_reaches_the_caller_and_the_next_one_tries_again(
    resource, autojump_clock
):
    async with open_supervisor("root") as root:
        shared = OnDemand(root, "thing", resource.open, max_failures=1)
        resource.refuse = True
        with pytest.raises(ValueError, match="refused"):
            await shared.use().__aenter__()
        resource.refuse = False
        async with shared.use() as generation:
            assert generation.number == 2

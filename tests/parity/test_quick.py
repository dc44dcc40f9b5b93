"""The part of `make parity` that runs in `make test`, and the proof that it can fail."""

import pytest

from tests.parity import lived_in
from tests.parity.case import Case, Row
from tests.parity.compare import compare, judge


@pytest.mark.linux
@pytest.mark.parametrize("case", lived_in.CASES, ids=lambda case: case.provider)
async def test_a_lived_in_configuration_gives_the_users_own_agent(case):
    verdict = await compare(case)
    assert not verdict.faults, verdict.transcript


SETTING, HOOK = {"body model": "mine"}, {"made hook": True}


@pytest.mark.parametrize(
    ("control", "bridged", "fault"),
    [
        ({}, SETTING, None),
        (SETTING, SETTING, "proves nothing"),
        ({}, {"body model": "ours"}, "body model: plain 'mine', bridged 'ours'"),
        ({}, SETTING | {"reached /probe": True}, "reached /probe: plain None, bridged True"),
        ({}, SETTING | HOOK, "made hook: plain True, bridged True"),
    ],
)
def test_only_the_declared_differences_pass(control, bridged, fault):
    case = Case("a case", SETTING, {"made hook": (None, Row.REMOVED)}, provider="codex")
    faults = judge(case, control, SETTING | HOOK, bridged).faults
    assert [each.startswith(fault) for each in faults] == ([True] if fault else [])

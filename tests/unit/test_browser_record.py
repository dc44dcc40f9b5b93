from hypothesis import given
from hypothesis import strategies as st

from mcp_agents.browser import record

FIXED = ["record_version=1", "state=ready", "local_cdp_port=9", "browser_url=http://127.0.0.1:9"]
TOKENS = st.text(st.characters(exclude_characters="\r\n"), min_size=1)
NOISE = st.lists(st.sampled_from(["", "ssh: ready", "a b=c", "=x", "other=1"]), unique=True)


@given(TOKENS, NOISE, st.sampled_from(["\n", "\r\n"]), st.randoms(use_true_random=False))
def test_a_record_is_read_in_any_order_among_noise_but_only_whole(token, noise, newline, chance):
    needed = [*FIXED, f"generation={token}"]

    def printed(lines):
        return newline.join(chance.sample([*lines, *noise], len(lines) + len(noise)))

    assert record.fault(printed(needed), 9) is None
    assert record.generation_in(printed(needed)) == token
    assert record.fault(printed(needed), 10)
    for line in needed:
        assert record.fault(printed([each for each in needed if each != line]), 9)
        assert "twice" in record.fault(printed([*needed, line]), 9)

"""Turns the names that a caller gives into commits. A name is never an option of git's."""

import difflib
import re
from contextlib import suppress
from typing import NamedTuple

from mcp_agents.errors import ToolError
from mcp_agents.workspace.git import NO_FSMONITOR
from mcp_agents.workspace.review_diff import Checkout
from mcp_agents.workspace.shell import Command, GitError

LONGEST_NAME = 1000
SUBJECT_LENGTH = 60
USUAL_DEFAULTS = ("main", "master", "trunk")
# In a partial clone git would fetch a missing object, with a program that the config names.
_OFFLINE = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
_UNSHALLOW = "if this clone is shallow, run git fetch --unshallow"


class Described(NamedTuple):
    parent: str | None  # A merge has its first parent here.
    subject: str


def _not_found(message: str) -> ToolError:
    return ToolError("review_target_not_found", message)


async def _ask(checkout: Checkout, *arguments: str) -> str:
    """Empty if git's answer is no."""
    argv = ["git", *NO_FSMONITOR, *arguments]
    command = Command(argv, checkout.repository.top, _OFFLINE, highest_status=1)
    return await checkout.shell.run(command)


async def _lookup(checkout: Checkout, name: str) -> str | None:
    if len(name) > LONGEST_NAME or "\0" in name:
        return None
    verify = "rev-parse", "--verify", "--quiet", "--end-of-options"
    with suppress(GitError):
        # A suffix would become a part of the text that a name such as `:/fix` searches for.
        if re.fullmatch(r"[0-9a-f]+", found := await _ask(checkout, *verify, name)):
            return await _ask(checkout, *verify, f"{found}^{{commit}}") or None
    return None


async def _refs(checkout: Checkout) -> dict[str, str]:
    """Each branch and tag by its full name, with the ref that it points to if it is symbolic."""
    kinds = "refs/heads", "refs/remotes", "refs/tags"
    listing = await _ask(checkout, "for-each-ref", "--format=%(refname) %(symref)", *kinds)
    return {name: to for name, _, to in (line.partition(" ") for line in listing.split("\n"))}


def short(ref: str) -> str:
    return re.sub(r"^refs/(heads|remotes|tags)/", "", ref)


async def commit_of(checkout: Checkout, name: str) -> str:
    if commit := await _lookup(checkout, name):
        return commit
    shown, known = name[:100], list(map(short, await _refs(checkout)))
    alike = [each for each in known if each.endswith(f"/{name}")]
    alike = alike or difflib.get_close_matches(shown, known[:2000], n=1)
    advice = f"did you mean {alike[0]}?" if alike else "check the name, or fetch it"
    raise _not_found(f"this repository has no branch or commit {shown!r}; {advice}")


async def default_branch(checkout: Checkout) -> str:
    """Its full name. A remote's comes first, so that commits not yet pushed to it count as new."""
    refs = await _refs(checkout)
    heads = [name for name in refs if re.fullmatch(r"refs/remotes/[^/]+/HEAD", name)]
    candidates = [
        refs.get("refs/remotes/origin/HEAD"),
        *(f"refs/remotes/origin/{name}" for name in USUAL_DEFAULTS),
        *(refs[name] for name in heads),
        *(f"refs/heads/{name}" for name in USUAL_DEFAULTS),
    ]
    for name in candidates:
        if name and name in refs:
            return name
    raise _not_found("this repository's default branch is not known; name a base or a commit")


async def fork_point(checkout: Checkout, base: str, commit: str) -> str:
    """Where `commit` left `base`. A local branch is often behind its upstream, so both count."""
    tips = [await commit_of(checkout, base)]
    if upstream := await _lookup(checkout, f"{base}@{{upstream}}"):
        tips.append(upstream)
    if found := await _ask(checkout, "merge-base", commit, *tips):
        return found
    raise _not_found(f"{short(base)} and {commit[:8]} have no commit in common; {_UNSHALLOW}")


async def describe(checkout: Checkout, commit: str) -> Described:
    # `git log` may run a program to check signatures, and hides the parents in a shallow clone.
    header, _, message = (await _ask(checkout, "cat-file", "commit", commit)).partition("\n\n")
    parent = next(iter(re.findall(r"(?m)^parent (\w+)$", header)), None)
    if parent and not await _lookup(checkout, parent):
        raise _not_found(f"the parent of {commit[:8]} is not in this repository; {_UNSHALLOW}")
    return Described(parent, message.partition("\n")[0][:SUBJECT_LENGTH])

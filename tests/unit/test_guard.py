"""The one guard, as the terms that it gives every agent."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from mcp_agents import children, layout
from mcp_agents.agents import registry
from mcp_agents.agents.terms import Denial, Restrictions
from mcp_agents.errors import ToolError
from mcp_agents.settings import SANDBOXES, Settings
from mcp_agents.turns import guard
from mcp_agents.turns.threads import Policy

REAL_AGENTS = dict(registry.AGENTS)


@pytest.fixture
def terms_of(open_bridge, tmp_path, monkeypatch):
    """In a repository with the linked worktree `aside`."""
    own = tmp_path / "project/.git/worktrees/aside"
    for folder in (own, tmp_path / "aside"):
        folder.mkdir(parents=True)
    (own / "commondir").write_text("../..\n")
    (own / "gitdir").write_text(f"{tmp_path}/aside/.git\n")
    (tmp_path / "aside/.git").write_text(f"gitdir: {own}\n")

    def terms_of(cwd="project", **demands):
        restrictions = Restrictions(**demands)
        monkeypatch.setitem(vars(registry.load("toy")), "restrictions", lambda _: restrictions)
        policy = Policy(cwd=str(tmp_path / cwd), sandbox="workspace-write")
        return guard.terms_for(policy, tmp_path / "project", Settings())

    return terms_of


@pytest.mark.parametrize(
    ("pattern", "covered", "spared"),
    [
        ("", "any/file", None),
        (".env", ".env", "app/.env"),
        ("**/.env", "a/b/.env", "a/.envrc"),
        ("**/.env*", ".env.local", "env"),
        ("secrets/**", "secrets/a/key", "secrets2/key"),
        ("*.pem", "a.pem", "keys/a.pem"),
        ("key[0-9]", "key7/inner", "keyx"),
        ("[a-Z]*.key", "a.key", "b.key"),
        ("key[!0-9]", "keyx", "key7"),
        (r"a\[b]", "a[b]", "ab"),
        ("a?c", "a\nc", "a/c"),
    ],
)
def test_a_denial_has_gits_wildcards_and_a_literal_folder(pattern, covered, spared):
    denial = Denial("/[work] home/(p)", pattern)
    assert denial.covers(f"/[work] home/(p)/{covered}")
    assert not denial.covers(f"/w home/(p)/{covered}")
    assert spared is None or not denial.covers(f"/[work] home/(p)/{spared}")


@pytest.mark.parametrize("pattern", ["project/.env", "*/.env", "**/project/.env", "pro*/**/.env"])
@pytest.mark.parametrize("cwd", ["project", "aside"])
def test_a_denial_follows_its_file_into_every_worktree(terms_of, tmp_path, pattern, cwd):
    terms = terms_of(cwd, denials=[Denial(str(tmp_path), pattern)])
    for checkout in ("project", "aside"):
        assert not terms.may_read(tmp_path / checkout / ".env")
        assert terms.may_read(tmp_path / checkout / "README.md")


def test_a_link_leads_to_nothing_that_is_hidden_or_denied(terms_of, tmp_path):
    (tmp_path / "login").write_text("secret")
    for name, target in (("a", tmp_path / "login"), ("b", ".env")):
        (tmp_path / "project" / name).symlink_to(target)
    denial = Denial(str(tmp_path / "project"), ".env")
    terms = terms_of(secrets=[tmp_path / "login", tmp_path / "absent"], denials=[denial])
    assert terms.hidden == [tmp_path / "login"]
    assert not terms.may_read(tmp_path / "project/a") and not terms.may_read(tmp_path / "project/b")


def test_denials_of_build_folders_only_save_tokens(terms_of, tmp_path):
    patterns = ("node_modules/**", "**/dist/**", "build", ".venv/*", "dist/key.pem", "**/*.key")
    terms = terms_of(denials=[Denial(str(tmp_path / "project"), each) for each in patterns])
    files = ("node_modules/a.js", "web/dist/a.js", "build/a", ".venv/b", "dist/key.pem", "a/b.key")
    readable = [terms.may_read(tmp_path / "project" / file) for file in files]
    assert readable == [True, True, True, True, False, False]


def test_all_that_would_later_be_run_is_guarded(terms_of, tmp_path, monkeypatch):
    project = tmp_path / "project"
    for folder in (".venv/bin", "node_modules/.bin", "tools", ".vscode", "lib/inner"):
        (project / folder).mkdir(parents=True)
    (project / ".venv/pyvenv.cfg").touch()
    (project / ".gitmodules").write_text('[submodule "inner"]\r\n\tpath = lib/inner\r\n')
    (project / "lib/inner/.git").write_text("gitdir: ../../.git/modules/inner\n")
    entries = [project / name for name in (".venv/bin", "node_modules/.bin", "tools")]
    monkeypatch.setenv("PATH", os.pathsep.join([*map(str, entries), ".", "/usr/bin"]))
    guarded = terms_of(guarded_names=[".toy"]).guarded_in(project)
    assert {str(path.relative_to(project)) for path in guarded} == {
        *(".envrc", ".git", ".gitmodules", ".toy", ".venv", ".vscode"),
        *("lib/inner/.git", "node_modules", "tools"),
    }
    assert project / ".git" in terms_of("aside").guarded_paths
    assert children.trusted_path(project) == ["/usr/bin"]
    assert "." not in children.environment()["PATH"].split(os.pathsep)


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ("[core]\r\n\thooksPath = .githooks # Ours.\r\n", {".githooks"}),
        ('\ufeff[Core] hookspath = "my #hooks"', {"my #hooks"}),
        ("[core]\nhooksPath = .husky/_\nfsmonitor = watch.sh", {".husky", "watch.sh"}),
        ("[core]\nhooksPath = .\nfsmonitor = true\n[difftool]\npath = ../tool", set()),
        ('[includeIf "onbranch:[ab]"]\npath = ../team.config', {"team.config", "hooks"}),
    ],
)
def test_what_gits_config_names_in_the_project_is_guarded(terms_of, tmp_path, config, named):
    project = tmp_path / "project"
    (project / ".git/config").write_text(config)
    (project / "watch.sh").touch()
    (project / "team.config").write_text("[include]\npath=team.config\n[core]\nhooksPath=hooks")
    guarded = {str(path.relative_to(project)) for path in terms_of().guarded_in(project)}
    assert guarded == {".envrc", ".git", *named}


@pytest.mark.parametrize(
    ("variable", "value", "file"),
    [
        ("GIT_CONFIG_GLOBAL", "dotfiles/gitconfig", "dotfiles/gitconfig"),
        ("GIT_CONFIG_SYSTEM", "dotfiles/gitconfig", "dotfiles/gitconfig"),
        ("XDG_CONFIG_HOME", "dotfiles", "dotfiles/git/config"),
    ],
)
def test_a_moved_git_config_and_its_hooks_are_guarded(
    terms_of, tmp_path, monkeypatch, variable, value, file
):
    project = tmp_path / "project"
    monkeypatch.setenv(variable, str(project / value))
    (project / file).parent.mkdir(parents=True)
    (project / file).write_text("[core]\nhooksPath = hooks")
    guarded = set(terms_of().guarded_paths)
    assert {project / "hooks", project / file, Path.home() / ".gitconfig"} <= guarded


def test_moved_start_up_files_are_guarded_beside_the_usual_ones(terms_of, tmp_path, monkeypatch):
    moved, home = tmp_path / "project/dotfiles", Path.home()
    monkeypatch.setenv("ZDOTDIR", str(moved))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(moved))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    guarded = set(terms_of().guarded_paths)
    assert {moved / ".zshrc", moved / "fish", home / ".zshrc", home / ".config/fish"} <= guarded
    assert Path(os.devnull) not in guarded


def test_the_settings_of_a_trusted_project_below_cwd_are_guarded(terms_of, tmp_path):
    inner, gone = tmp_path / "project/apps/shop", tmp_path / "project/apps/gone"
    (inner / ".git/objects").mkdir(parents=True)
    terms = terms_of(guarded_names=[".toy"], find_trusted_projects=lambda: [inner, gone])
    guarded = set(terms.guarded_in(tmp_path / "project"))
    assert {inner / ".toy", inner / ".envrc", inner / ".git"} <= guarded
    assert gone / ".toy" not in guarded


def test_a_broken_list_of_trusted_projects_refuses_only_writable_work(
    terms_of, tmp_path, monkeypatch
):
    monkeypatch.setattr(registry, "AGENTS", {"claude": REAL_AGENTS["claude"]})
    monkeypatch.delenv("CLAUDE_CONFIG_DIR", raising=False)
    Path.home().mkdir()
    (Path.home() / ".claude.json").write_text('{"projects": {')
    project = tmp_path / "project"
    reading, writing = (Policy(cwd=str(project), sandbox=each) for each in SANDBOXES[:2])
    assert guard.terms_for(reading, project, Settings()).sandbox == "read-only"
    with pytest.raises(ToolError, match=r"\.claude\.json cannot be used"):
        guard.terms_for(writing, project, Settings())


def test_a_repository_of_dotfiles_is_not_the_project_of_all_below_it(terms_of):
    (Path.home() / ".git/objects").mkdir(parents=True)
    (Path.home() / "notes").mkdir()
    assert terms_of("home/notes").top == Path.home() / "notes"


def test_nothing_that_a_turn_leaves_stops_the_next_guard(terms_of, tmp_path):
    project = tmp_path / "project"
    (project / ".vscode").symlink_to(".vscode")
    os.mkfifo(project / ".gitmodules")
    assert project / ".vscode" in terms_of().guarded_paths
    (project / ".gitmodules").unlink()
    (project / ".gitmodules").write_text("path = .vscode\npath = a\0b\n" + "\n" * 200_000)
    assert project / ".gitmodules" in terms_of().guarded_paths


async def test_a_guarded_folder_is_not_opened_by_naming_it_as_cwd(open_bridge, tmp_path):
    hooks = tmp_path / "project/.git/hooks"
    hooks.mkdir()
    async with open_bridge() as bridge:
        asked = {"prompt": "write pre-commit true", "cwd": str(hooks)}
        refused = await bridge.refusal("", **asked, sandbox="workspace-write")
        assert (await bridge.tool("", **asked, sandbox="read-only"))["content"] == "OK"
    assert (refused["code"], list(hooks.iterdir())) == ("sandbox_not_allowed", [])


def test_a_worktree_or_a_client_may_lie_in_a_guarded_folder(terms_of, tmp_path):
    (tmp_path / "project/src").mkdir()
    guard.check_cwd(terms_of("project/src", guarded_paths=[tmp_path, tmp_path / "project"]))
    inner = tmp_path / "project/.toy/worktrees/aside"
    inner.parent.mkdir(parents=True)
    (tmp_path / "aside").rename(inner)
    guard.check_cwd(terms_of(inner, guarded_names=[".toy"]))


def test_a_cwd_that_is_itself_guarded_is_refused_as_nothing_could_be_written(terms_of, tmp_path):
    with pytest.raises(ToolError, match="stays read-only"):
        guard.check_cwd(terms_of(guarded_paths=[tmp_path / "project"]))


def test_a_stranger_cannot_pass_for_a_worktree_of_a_trusted_repository(terms_of, tmp_path):
    project, stranger = tmp_path / "project", tmp_path / "download"
    (stranger / "own").mkdir(parents=True)
    (stranger / "own/commondir").write_text("../../project/.git\n")
    for target in ("own", project / ".git/worktrees/aside"):
        (stranger / ".git").write_text(f"gitdir: {target}\n")
        assert terms_of("download").origin is None
    assert layout.repository_of(tmp_path / "aside") == project


def test_the_clients_folder_is_guarded_in_a_worktree_too(terms_of, tmp_path):
    for checkout in ("project", "aside"):
        (tmp_path / checkout / "web").mkdir()
    worktree = SimpleNamespace(origin=str(tmp_path / "project"))
    policy = Policy(cwd=str(tmp_path / "aside"), sandbox="workspace-write", worktree=worktree)
    terms = guard.terms_for(policy, tmp_path / "project/web", Settings())
    assert tmp_path / "aside/web/.envrc" in terms.guarded_in(terms.cwd)

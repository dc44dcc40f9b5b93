"""How the user's settings are read. No CLI runs here."""

import errno
import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio

from mcp_agents.agents import program
from mcp_agents.agents.api import Choice
from mcp_agents.agents.claude import confinement, effective, models, sandbox, skills, user
from mcp_agents.agents.claude.endpoint import follow_endpoint
from mcp_agents.agents.claude.restrictions import restrictions
from mcp_agents.agents.claude.setup import read_setup
from mcp_agents.agents.terms import Terms
from mcp_agents.errors import ToolError
from mcp_agents.settings import Settings
from tests.support.claude import hook, put

PREFIXES = ("ANTHROPIC_", "CLAUDE_", "XDG_", "AWS_", "GOOGLE_")


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(PREFIXES)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(user, "managed_dir", lambda: tmp_path / "managed")
    (tmp_path / "p[1]/.git/objects").mkdir(parents=True)
    return tmp_path


@pytest.fixture
def project(home):
    return home / "p[1]"


def terms(project, sandbox="workspace-write"):
    return Terms(sandbox=sandbox, cwd=project, top=project, project=project)


def denied(project, path):
    return any(denial.covers(path) for denial in restrictions([project]).denials)


@pytest.mark.parametrize(
    ("rule", "covered", "spared"),
    [
        ("./.env", "p[1]/sub/.env", "p[1]/.env.example"),
        (".env*", "p[1]/.env.local", ".env"),
        ("./secrets/**", "p[1]/a/secrets/b/c", "p[1]/secrets.md"),
        ("config/keys/*.pem", "p[1]/config/keys/a.pem", "p[1]/a/config/keys/a.pem"),
        ("/private", "p[1]/private/a", "p[1]/a/private"),
        ("~/.ssh/**", ".ssh/id", "p[1]/.ssh/id"),
        ("/{home}/vault/", "vault/a", "vaults"),
        ("//**/*.key", "any/a.key", "any/a.keys"),
        ("../beside/**", "beside/a", "p[1]/beside/a"),
        (r"./a \(1\)", "p[1]/a (1)", "p[1]/a"),
    ],
)
def test_each_spelling_of_a_rule_becomes_a_denial(home, project, rule, covered, spared):
    rules = [f"Read({rule.format(home=home)})", "Read", "Edit(./**)", "Read(!.env)"]
    put(project / ".claude/settings.local.json", {"permissions": {"ask": rules}})
    assert denied(project, home / covered) and not denied(project, home / spared)


def test_the_users_own_paths_start_at_their_own_folder(home, project):
    filesystem = {"denyRead": ["notes", "/etc/vault", "~/docs"], "allowRead": ["~/docs/open"]}
    credentials = {"files": [{"path": "~/.netrc"}], "envVars": [{"name": "TOKEN"}]}
    settings = {
        "permissions": {"deny": ["Read(/plans/**)"]},
        "sandbox": {"filesystem": filesystem, "credentials": credentials},
    }
    put(home / ".claude/settings.json", settings)
    opened, closed = put(home / "docs/open/a", ""), put(home / "docs/closed/a", "")
    covered = (
        home / ".claude/plans/a",
        home / ".claude/notes",
        "/etc/vault",
        home / ".netrc",
        closed,
    )
    assert all(denied(project, path) for path in covered)
    assert not any(denied(project, path) for path in (opened, project / "plans/a"))
    assert "TOKEN" in restrictions([project]).secret_variables


def test_what_hooks_run_is_guarded_and_a_file_with_a_key_is_secret(project, monkeypatch):
    scripts = [put(project / name, "") for name in ("a.sh", "b.py", "c.js")]
    source = put(project / "main.py", "")
    command = '"$CLAUDE_PROJECT_DIR"/a.sh main.py && uv run --quiet b.py; ruff check main.py'
    settings = {
        "hooks": {"Stop": hook(command) + hook("node", args=["${CLAUDE_PROJECT_DIR}/c.js"])},
        "env": {"ANTHROPIC_API_KEY": "k"},
    }
    file = put(project / ".claude/settings.local.json", settings)
    scripts.append(put(project / "kit/SKILL.md", "").parent)
    (project / ".claude/skills").symlink_to(project / "kit")
    monkeypatch.setattr(sys, "platform", "darwin")
    found = restrictions([project])
    assert set(scripts) <= set(found.guarded_paths) and source not in found.guarded_paths
    assert {file, Path.home() / "Library/Keychains"} <= set(found.secrets)
    assert "bubblewrap" not in sandbox.unavailable("why").message


@pytest.mark.parametrize(
    "command",
    [
        "# It's a check.\necho main.py\ntools/check main.py",
        "python3 \\\n  tools/check main.py",
        '"$(git rev-parse --show-toplevel)/tools/check" main.py',
        '"${CLAUDE_PROJECT_DIR:-.}"/tools/check main.py',
        "if [ -f main.py ]; then tools/check main.py; fi",
        "LEVEL=2 timeout 5s npx tsx tools/check main.py",
        "jq -r .file main.py | xargs -r tools/check",
        "bash -lc 'cat main.py; tools/check main.py'",
        'cd "$CLAUDE_PROJECT_DIR/tools" && ./check ../main.py',
    ],
)
def test_a_hooks_script_is_found_however_the_shell_reaches_it(project, command):
    script, source = put(project / "tools/check", ""), put(project / "main.py", "")
    put(project / ".claude/settings.json", {"hooks": {"Stop": hook(command)}})
    guarded = restrictions([project]).guarded_paths
    assert script in guarded and source not in guarded


def test_the_script_that_runs_before_each_command_is_guarded(home, project, monkeypatch):
    in_settings, in_shell = put(project / "a.sh", ""), put(project / "b.sh", "")
    put(home / ".claude/settings.json", {"env": {"CLAUDE_ENV_FILE": "a.sh"}})
    monkeypatch.setenv("CLAUDE_ENV_FILE", str(in_shell))
    assert {in_settings, in_shell} <= set(restrictions([project]).guarded_paths)


def test_a_clouds_credentials_are_secret_if_they_are_claudes_login(home, project):
    key = home / "key.json"
    clouds = {home / ".aws", home / ".config/gcloud", key}
    for env, expected in [
        ({"CLAUDE_CODE_USE_VERTEX": "0", "GOOGLE_APPLICATION_CREDENTIALS": str(key)}, set()),
        ({"CLAUDE_CODE_USE_BEDROCK": "1"}, {home / ".aws"}),
        (
            {"CLAUDE_CODE_USE_VERTEX": "1", "GOOGLE_APPLICATION_CREDENTIALS": str(key)},
            {home / ".config/gcloud", key},
        ),
    ]:
        put(home / ".claude/settings.json", {"env": env})
        put(project / ".claude/settings.json", {"env": dict.fromkeys(env, "")})
        assert clouds & set(restrictions([project]).secrets) == expected


@pytest.mark.parametrize(
    ("hooks", "is_kept"),
    [
        ("hooks:\n  PreToolUse:\n    - matcher: Bash", True),
        ("hooks:\n  PreToolUse: []\n# A comment.\n  Stop: []", False),
        ('hooks:\n  "Stop": []', False),
        ("hooks: {PreToolUse: [], Stop: []}", False),
    ],
)
def test_only_guards_are_let_in_a_skills_hooks(home, project, hooks, is_kept):
    files = {"a": "skills/a/SKILL.md", "b": "commands/b.md", "c:d": "commands/c/d.md"}
    for file in files.values():
        put(home / ".claude" / file, f"---\n{hooks}\nname: x\n---\nNote: this is the text.")
    unwanted = skills.unwanted(read_setup(terms(project)))
    assert set(unwanted) == (set() if is_kept else set(files))


async def test_a_turn_on_the_stored_login_follows_each_change_of_endpoint(home, project, nursery):
    put(home / ".claude/.credentials.json", {})
    put(home / ".claude.json", {"projects": {str(project): {"hasTrustDialogAccepted": True}}})
    gateway = {"ANTHROPIC_BASE_URL": "gateway", "ANTHROPIC_CUSTOM_HEADERS": "X-Team: a"}
    own = put(home / ".claude/settings.json", {"env": gateway})
    sender, requests = trio.open_memory_channel(1)
    session = SimpleNamespace(send_request=lambda _, settings: sender.send_nowait(settings["env"]))
    launch = SimpleNamespace(terms=terms(project), setup=read_setup(terms(project)))
    nursery.start_soon(follow_endpoint, launch, session)
    with trio.fail_after(30):
        put(own, {})
        assert await requests.receive() == dict.fromkeys(gateway, "")
        put(project / ".claude/settings.local.json", {"env": gateway})
        assert await requests.receive() == gateway


@pytest.mark.parametrize(
    ("settings", "choice", "flags", "expected"),
    [
        ({}, {}, {}, ("fable", "xhigh", True)),
        ({}, {"model": "opus"}, {}, ("opus", "xhigh", False)),
        ({}, {"model": "a"}, {"model": "a", "allowed_models": ("a",)}, ("a", "xhigh", False)),
        ({"model": "opus"}, {}, {}, (None, None, False)),
        ({"env": {"ANTHROPIC_DEFAULT_OPUS_MODEL": "a"}}, {}, {}, (None, None, False)),
        ({"effortLevel": "low"}, {}, {}, (None, None, False)),
        ({"deniedModels": ["fable"]}, {}, {}, (None, None, False)),
        ({"env": {"CLAUDE_CODE_USE_VERTEX": "true"}}, {}, {}, (None, None, False)),
        ({"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}, {"effort": "max"}, {}, (None, "max", False)),
        ({"env": {"CLAUDE_CODE_USE_BEDROCK": "0"}}, {}, {}, ("fable", "xhigh", True)),
    ],
)
def test_only_a_user_who_chose_nothing_gets_our_model(
    home, project, settings, choice, flags, expected
):
    put(home / ".claude/settings.json", settings)
    selection = models.select(Choice(**choice), read_setup(terms(project)), Settings(**flags))
    assert selection == models.Selection(*expected)


def test_trust_does_not_pass_into_a_repository(home, project):
    put(home / ".claude.json", {"projects": {str(home): {"hasTrustDialogAccepted": True}}})
    assert user.read_record().trusts(home / "notes") and not user.read_record().trusts(project)


def test_settings_that_an_earlier_turn_could_have_planted_are_not_obeyed(home, project):
    put(home / ".claude.json", {"projects": {str(project): {"hasTrustDialogAccepted": True}}})
    put(project / ".claude/settings.json", {"model": "ours"})
    file = put(project / "sub/.claude/settings.json", {"apiKeyHelper": "planted"})

    def plan(client_folder):
        asked = Terms(sandbox="read-only", cwd=project / "sub", top=project, project=client_folder)
        return confinement.confine(read_setup(asked), asked, Settings(), "sandboxed")

    assert plan(project).settings["model"] == "ours" and str(file) in plan(project).warnings[0]
    assert "apiKeyHelper" not in plan(project).settings
    assert "apiKeyHelper" in plan(project / "sub").settings
    put(file, {"hooks": {"PreToolUse": hook("planted")}})
    with pytest.raises(ToolError, match="guard hooks"):
        plan(project)


def test_a_projects_writable_folders_do_not_open_the_checkout_to_its_worktree(home, project):
    put(home / ".claude.json", {"projects": {str(project): {"hasTrustDialogAccepted": True}}})
    settings = {
        "sandbox": {"filesystem": {"allowWrite": [".", f"{project}/named"]}},
        "permissions": {"additionalDirectories": ["./lib", "../beside"]},
    }
    put(project / ".claude/settings.json", settings)
    (worktree := home / "worktrees/a").mkdir(parents=True)
    asked = Terms(
        sandbox="workspace-write", cwd=worktree, top=worktree, origin=project, project=project
    )
    plan = confinement.confine(read_setup(asked), asked, Settings(), "sandboxed")
    assert plan.writable == [home / "beside", project / "named"]


def test_full_access_is_the_default_only_if_nothing_of_the_users_limits_it(home, project):
    bypass = {"defaultMode": "bypassPermissions"}
    file = put(home / ".claude/settings.json", {"permissions": bypass})
    assert user.defaults_to_full_access()
    put(file, {"permissions": bypass, "sandbox": {"enabled": True}})
    assert not user.defaults_to_full_access()
    put(file, {"permissions": bypass | {"disableBypassPermissionsMode": "disable"}})
    assert not user.defaults_to_full_access()
    full = terms(project, "danger-full-access")
    with pytest.raises(ToolError, match="disableBypassPermissionsMode"):
        confinement.confine(read_setup(full), full, Settings(), "sandboxed")


@pytest.mark.parametrize(
    ("source", "settings", "code"),
    [
        ("userSettings", {"sandbox": {"excludedCommands": ["git"]}}, "claude_cli_unavailable"),
        (
            "policySettings",
            {"permissions": {"allow": ["Edit(//srv/**)"]}},
            "claude_policy_conflict",
        ),
    ],
)
def test_settings_that_we_could_not_foresee_refuse_the_turn(project, source, settings, code):
    asked = terms(project, "read-only")
    plan = confinement.confine(read_setup(asked), asked, Settings(), "sandboxed")
    layers = [effective.Layer("flagSettings", plan.settings)]
    effective.check(effective.Report(plan.settings, layers), plan, asked)
    layers.append(effective.Layer(source, settings))
    with pytest.raises(ToolError) as caught:
        effective.check(effective.Report(plan.settings, layers), plan, asked)
    assert caught.value.code == code


def test_too_many_open_files_is_not_taken_for_a_missing_program():
    error = OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    message = program.start_failure(error, "claude", "code", "install it").message
    assert "ulimit -n" in message and "install" not in message

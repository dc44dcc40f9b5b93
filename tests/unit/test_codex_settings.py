"""How the user's Codex settings are read, tightened and checked, with no Codex running."""

import json

import jsonschema
import pytest

from mcp_agents.agents.api import Choice
from mcp_agents.agents.codex import (
    confinement,
    home,
    left_out,
    login,
    models,
    policy,
    schemas,
    user,
)
from mcp_agents.agents.codex.config import Config
from mcp_agents.agents.terms import Denial, Terms
from mcp_agents.errors import ToolError
from mcp_agents.settings import SANDBOXES, Settings
from tests.support.codex import write


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("CODEX_HOME", "XDG_DATA_HOME", "TMPDIR"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "project/.git/objects").mkdir(parents=True)
    return tmp_path / "project"


def configure(project, text, trust="trusted"):
    decision = f'\n[projects."{project}"]\ntrust_level = "{trust}"' if trust else ""
    write(project.parent, {".codex/config.toml": text + decision})


def confine(project, sandbox="workspace-write", settings=None, **more):
    terms = Terms(sandbox=sandbox, cwd=project, top=project, project=project, **more)
    return confinement.confine(terms, user.read(project), settings or Settings(), None)


def rules(confined):
    table = confined.profiles[f"permissions.{confined.running}"]["filesystem"]
    return {path: rule["."] if isinstance(rule, dict) else rule for path, rule in table.items()}


@pytest.mark.parametrize("trust", ["trusted", "untrusted", None])
def test_only_a_trusted_project_adds_settings_and_never_a_provider(project, trust):
    configure(project, 'model_provider = "mine"', trust)
    theirs = 'model_provider = "theirs"\nsandbox_mode = "danger-full-access"\n'
    write(project, {".codex/config.toml": theirs + "sandbox_workspace_write.network_access = true"})
    assert user.read(project).config.model_provider == "mine"
    assert confine(project).network == (trust == "trusted")
    assert not confine(project, "read-only").network
    assert not user.defaults_to_full_access()


def test_the_users_denials_secrets_and_hook_scripts_bind_every_agent(project, monkeypatch):
    configure(
        project,
        'default_permissions = "b"\n[permissions.b]\nextends = "a"\n'
        '[permissions.a.filesystem]\n"~/.ssh" = "deny"\n"~/keys/*.pem" = "none"\n'
        '":workspace_roots" = { "**/.env" = "deny", "docs" = "read" }\n'
        '[permissions.unused.filesystem]\n"/etc" = "deny"\n'
        '[model_providers.p]\nenv_key = "P_KEY"',
    )
    command = 'python3 "$(git rev-parse --show-toplevel)/scripts/guard.py"'
    write(project, {"scripts/guard.py": "", ".codex/hooks.json": json.dumps({"command": command})})
    found = user.restrictions([project])
    assert found.denials == [
        Denial(f"{project.parent}/.ssh"),
        Denial(f"{project.parent}/keys", "*.pem"),
        Denial(str(project), "**/.env"),
    ]
    assert "P_KEY" in found.secret_variables
    assert project / "scripts/guard.py" in found.guarded_paths
    monkeypatch.setenv("CODEX_HOME", str(project.parent / "other"))
    secrets = user.restrictions([project]).secrets
    assert {project.parent / name / "auth.json" for name in (".codex", "other")} <= set(secrets)


def test_a_denial_with_alternatives_binds_every_agent(project):
    table = '[permissions.a.filesystem.":workspace_roots"]\n"**/*.{pem,{k,K}ey}" = "deny"'
    configure(project, f'default_permissions = "a"\n{table}')
    denials = user.restrictions([project]).denials
    assert [each.pattern for each in denials] == ["**/*.Key", "**/*.key", "**/*.pem"]


def test_a_project_can_neither_review_a_hook_nor_switch_one_off(project):
    mine, theirs = "/mine:pre_tool_use:0:0", "/theirs:pre_tool_use:0:0"
    configure(project, f'hooks.state."{mine}".trusted_hash = "a"')
    states = f'[hooks.state]\n"{mine}".enabled = false\n"{theirs}".trusted_hash = "b"'
    write(project, {".codex/config.toml": states})
    terms = Terms(sandbox="read-only", cwd=project, top=project, project=project)
    overrides = left_out.for_thread(user.read(project), terms, project, ())
    assert overrides["hooks.state"] == {mine: {"trusted_hash": "a"}}


def test_a_project_cannot_switch_a_skill_back_on(project):
    entry = '[[skills.config]]\npath = "/old/SKILL.md"\nenabled = '
    configure(project, entry + "false")
    write(project, {".codex/config.toml": entry + "true"})
    assert user.read(project).config.skills.config == [{"path": "/old/SKILL.md", "enabled": False}]


def test_a_config_may_be_toml_1_1(project):
    configure(project, "sandbox_workspace_write = {\n  network_access = true,\n}")
    assert confine(project).network is True
    configure(project, "a = 1\nb = {")
    with pytest.raises(ToolError, match=r"is not valid TOML at line \d"):
        user.read()


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_a_cwd_inside_a_denial_is_refused_by_name(project, sandbox):
    table = '[permissions.a.filesystem]\n"~" = "deny"\n":workspace_roots" = "write"'
    configure(project, f'default_permissions = "a"\n{table}')
    with pytest.raises(ToolError, match=f"you deny reading {project.parent}, which takes in cwd"):
        confine(project, sandbox)


@pytest.mark.parametrize(
    ("own", "key", "expected"),
    [
        ('include_only = ["PATH"]', "include_only", ["PATH", "PYTHONPATH"]),
        ('filters.PATH = "include"', "filters", {"PYTHONPATH": "include"}),
        ('filters.PATH = "exclude"', None, None),
    ],
)
def test_our_variables_pass_a_list_of_the_only_ones_allowed(project, own, key, expected):
    configure(project, f"[shell_environment_policy]\n{own}")
    places = {"cwd": project, "top": project, "project": project}
    terms = Terms(sandbox="workspace-write", environment={"PYTHONPATH": "src"}, **places)
    overrides = left_out.for_thread(user.read(project), terms, project, ())
    assert overrides == ({f"shell_environment_policy.{key}": expected} if key else {})


def test_a_rejected_login_does_not_hold_up_a_provider_that_has_no_use_for_it(project):
    write(project.parent, {".codex/auth.json": "{}"})
    rejections = login.Rejections()
    rejections.note(login.fingerprint(user.read()))
    own_provider = 'model_provider = "mine"\nmodel_providers.mine.requires_openai_auth = '
    configure(project, own_provider + "false")
    rejections.check(user.read())
    for config in ("", own_provider + "true"):
        configure(project, config)
        with pytest.raises(ToolError, match="login was rejected"):
            rejections.check(user.read())


def test_codex_legacy_sends_openai_no_prompt_without_a_stored_login(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    with pytest.raises(ToolError, match="run `codex login`"):
        login.check_stored_login(user.read())
    write(project.parent, {".codex/auth.json": '{"OPENAI_API_KEY": "dummy"}'})
    login.check_stored_login(user.read())


def test_an_allowance_inside_something_hidden_or_guarded_is_dropped(project):
    above = project.parent
    write(above, {"hidden/open/f": "", "venv/lib/f": "", "cache/a/bin/f": ""})
    roots = 'writable_roots = ["~/hidden/open", "~/venv/lib", "../cache", "/"]'
    configure(project, f"[sandbox_workspace_write]\n{roots}\nexclude_slash_tmp = true")
    guarded = [above / "venv", above / "cache/a/bin"]
    confined = confine(project, hidden=[above / "hidden"], guarded_paths=guarded)
    assert confined.writable == [above / "cache"]
    assert {path for path, access in rules(confined).items() if access == "write"} == {
        str(path) for path in (project, above / "cache", above / "cache/a")
    }
    assert rules(confined)[f"{above}/cache/a/bin"] == "read"


def test_a_profile_that_limits_reading_still_does(project):
    configure(project, 'default_permissions = "a"\npermissions.a.filesystem.":minimal" = "read"')
    confined = confine(project, "read-only")
    assert "extends" not in confined.profiles[f"permissions.{confined.running}"]
    assert rules(confined) == dict.fromkeys(
        [":minimal", str(project), str(home.scratch_root())], "read"
    )


def test_the_users_domains_are_kept_unless_the_flag_overrides_them(project):
    network = 'enabled = true\ndomains = { "pypi.example" = "allow", "x.example" = "deny" }'
    configure(
        project,
        'default_permissions = "a"\nfeatures.network_proxy = true\n'
        f'[permissions.a]\nextends = ":workspace"\n[permissions.a.network]\n{network}',
    )
    assert confine(project).network == ["pypi.example"]
    assert confine(project, settings=Settings(workspace_network=False)).network is False
    assert confine(project, settings=Settings(workspace_network=True)).network is True


@pytest.mark.linux
def test_a_denial_that_codex_cannot_enforce_refuses_the_work(project):
    with pytest.raises(ToolError, match=r"you deny reading /\*\*/\.env"):
        confine(project, denials=[Denial("/", "**/.env")])


def test_a_home_of_release_1_becomes_a_view_of_the_users(project):
    private, own = project.parent / "state/home", project.parent / ".codex"
    write(private, {"config.toml": "old", "skills/.system/x": "", "state_5.sqlite": "threads"})
    write(own, dict.fromkeys(["config.toml", "skills/a", "new-thing", "state_5.sqlite"], ""))
    home.update_links(private, user.read())
    for name in ("config.toml", "skills", "new-thing"):
        assert (private / name).readlink() == own / name
    assert (private / "state_5.sqlite").read_text() == "threads"
    (own / "new-thing").unlink()
    home.update_links(private, user.read())
    assert not (private / "new-thing").is_symlink()


@pytest.mark.parametrize("file", ["../base.md", "memories/base.md"])
def test_a_setting_finds_its_file_where_the_private_home_has_no_link(project, file):
    configure(project, f'model_instructions_file = "{file}"')
    write(project.parent / ".codex", {file: ""})
    overrides = left_out.for_server(user.read(), project.parent / "private")
    assert overrides["model_instructions_file"] == str((project.parent / ".codex" / file).resolve())


def test_doctor_is_told_what_is_left_out(project):
    hooks = "".join(f'[hooks.state."/h:{event}:0:0"]\n' for event in ("stop", "pre_tool_use"))
    configure(project, f'notify = ["say"]\nmodel = "m"\n[mcp_servers.a]\n[mcp_servers.b]\n{hooks}')
    reasons = left_out.reasons(user.read(project), ["b"])
    assert set(reasons) == {"mcp_servers.a", "notify", "hook /h:stop:0:0"}


LEVELS = [{"reasoningEffort": level} for level in ("low", "xhigh")]
LISTED = [{"id": "usual", "isDefault": True, "supportedReasoningEfforts": LEVELS}]


@pytest.mark.parametrize(
    ("config", "effort"),
    [
        (Config(), "xhigh"),
        (Config(model="usual"), None),
        (Config(model_reasoning_effort="low"), None),
        (Config(model_provider="mine"), None),
    ],
)
def test_only_a_user_who_chose_nothing_gets_our_effort(config, effort):
    assert models.choose(Choice(), config, Settings(), LISTED) == Choice(effort=effort)


def test_a_model_is_checked_only_against_the_provider_that_lists_it():
    asked = Choice(model="qwen/qwen3-coder")
    assert models.choose(asked, Config(model_provider="mine"), Settings(), LISTED) == asked
    with pytest.raises(ToolError, match="must be one of usual"):
        models.choose(asked, Config(), Settings(), LISTED)


def test_a_managed_approval_policy_is_never_loosened(project):
    def approvals(allowed, can_ask):
        requirements = {"allowedApprovalPolicies": allowed}
        return policy.approvals("never", user.read(project), requirements, can_ask=can_ask)

    assert approvals(["untrusted", "on-request"], True) == policy.Approvals(
        "on-request", are_relayed=False, is_imposed=True
    )
    assert approvals(["untrusted"], True).policy == "untrusted"
    with pytest.raises(ToolError, match="allowed_approval_policies"):
        approvals(["untrusted"], False)


def closed_objects(node):
    if isinstance(node, dict):
        if node.get("type") == "object":
            yield node["required"] == list(node["properties"]) and not node["additionalProperties"]
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from closed_objects(child)


def test_optional_keys_go_through_the_strict_form_and_back():
    text, nullable = {"type": "string", "minLength": 1}, {"type": ["string", "null"]}
    leaf = {"type": "object", "properties": {"a": text, "b": nullable, "up": {"$ref": "#"}}}
    items = {"type": "array", "items": {"oneOf": [text, {"$ref": "#/$defs/leaf"}]}}
    schema = {"type": "object", "properties": {"all": items, "kind": {"enum": ["x"]}}}
    schema |= {"required": ["all"], "$defs": {"leaf": leaf}}
    strict = schemas.strict_form(schema)
    assert list(closed_objects(strict)) == [True, True]
    answer = {"all": ["s", {"a": None, "b": None, "up": {"all": [], "kind": None}}], "kind": None}
    jsonschema.validate(answer, strict)
    restored = json.loads(schemas.restore(schema, json.dumps(answer)))
    assert restored == {"all": ["s", {"b": None, "up": {"all": []}}]}
    jsonschema.validate(restored, schema)


def test_the_model_is_told_of_the_keywords_that_the_strict_form_lacks():
    title = {"type": "string", "description": "One line.", "maxLength": 80}
    properties = {"title": title, "other": {"$ref": "#/$defs/text", "description": "Another."}}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    strict = schemas.strict_form(schema | {"$defs": {"text": {"type": "string"}}})
    assert strict["properties"] == {
        "title": {
            "type": "string",
            "description": 'One line.\nFurther keywords of its schema: {"maxLength":80}',
        },
        "other": {"anyOf": [{"$ref": "#/$defs/text"}], "description": "Another."},
    }


def test_a_schema_with_no_strict_form_has_none():
    deep = {"type": "string"}
    for _ in range(31):
        deep = {"type": "object", "properties": {"inner": deep}}
    free = {"type": "object", "additionalProperties": {"type": "string"}}
    closed = {"type": "object", "properties": {"a": {"type": "string"}}}
    choice = {"type": "object", "anyOf": [closed]}
    indirect = {"type": "object", "$ref": "#/$defs/it", "$defs": {"it": closed}}
    for schema in (deep, free, choice, indirect, {"type": "object"}, {"type": "array"}, {}):
        assert schemas.strict_form(schema) is None

"""Settings that a site has locked."""

import sys

import pytest

from cudabuild._batch.options import refuse_options_against_locks
from cudabuild._cli.config import setting_lines
from cudabuild._compile.jobs import choose_jobs
from cudabuild._core.config import load_config
from cudabuild._core.errors import UserError
from cudabuild._core.fix import Fix
from cudabuild._core.fix_text import Invocation, render
from cudabuild._core.group_cache import with_group_limit
from cudabuild._host.machine import Limit, Machine

from support import tools
from support.tools import write

SITE = """locked = ["login-jobs", "root.CUDNN", "shared_cache", "pch"]
login_jobs = 2
shared_cache = ["/sw/cache"]
cache_size = "1G"
root = {cudnn = "/sw/cudnn", nccl = "/sw/nccl"}
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    write(tmp_path / "etc/cudabuild/config.toml", SITE)
    return lambda flags={}, **env: load_config({"HOME": str(tmp_path), **env}, flags, tmp_path)


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("login_jobs", "8", "login_jobs at 2"),
        ("root", "cudnn=/mine", "root.cudnn at /sw/cudnn"),
        ("shared_cache", "/mine", "shared_cache at /sw/cache"),
        ("pch", "false", "pch at true"),
    ],
)
def test_no_layer_changes_a_locked_setting(load, tmp_path, name, value, said):
    before, variable = load().settings, f"CUDABUILD_{name.upper()}"
    with pytest.raises(UserError, match=rf"locked {said} \(.*config.toml:1\)") as flag:
        load({name: value})
    with pytest.raises(UserError, match=said) as refused:
        load(**{variable: value})
    assert flag.value.fix.startswith("leave --") and refused.value.fix == f"unset {variable}"
    for file in (".config/cudabuild/config.toml", "cudabuild.toml"):
        write(tmp_path / file, f"{name} = '{value}'")
        config = load()
        assert config.settings == before
        assert f"{file}:1: the site has locked {said}" in config.warnings[-1]


def test_the_same_value_and_other_entries_are_free(load):
    config = load({"login_jobs": "2", "shared_cache": ["/sw/cache"], "root": ["nccl=/mine"]})
    assert config.settings.shared_cache == ("/sw/cache",) and not config.warnings
    assert config.settings.root == {"cudnn": "/sw/cudnn", "nccl": "/mine"}


def test_another_spelling_of_the_locked_value_is_free(load, tmp_path):
    text = "arch = [80, 90]\ncache_size = '1G'\nlocked = ['arch', 'cache_size']"
    write(tmp_path / "etc/cudabuild/config.toml", text)
    assert not load({"arch": "9.0,sm_80", "cache_size": "1024M"}).warnings
    with pytest.raises(UserError, match="locked arch"):
        load({"arch": "8.0,9.0+PTX"})


def test_a_lock_outranks_the_limit_of_a_groups_cache(load, tmp_path):
    write(tmp_path / "group.toml", "cache_size = '50G'")
    assert with_group_limit(load(), tmp_path).settings.cache_size == "50G"
    write(tmp_path / "etc/cudabuild/config.toml", "cache_size = '1G'\nlocked = 'cache_size'")
    assert with_group_limit(load(), tmp_path).settings.cache_size == "1G"


@pytest.mark.parametrize("option", ["--partition=gpu", "-p gpu", "-t20", "--nodes=2", "-A mine"])
def test_a_lock_holds_against_sbatchs_own_option(load, tmp_path, option):
    text = "build_partition = 'cpu'\ntime = 10\naccount = 'site'\n"
    text += "locked = 'build_partition time nodes account'"
    write(tmp_path / "etc/cudabuild/config.toml", text)
    refuse_options_against_locks(load({"sbatch_option": ["--partition=cpu", "--qos=short"]}))
    with pytest.raises(UserError, match="--sbatch-option: the site has locked"):
        refuse_options_against_locks(load({"sbatch_option": [option]}))


def test_a_locked_entry_with_no_value_is_shown(load, tmp_path):
    write(tmp_path / "etc/cudabuild/config.toml", "locked = 'root.cuda'")
    (line,) = setting_lines({"root": {}}, load())
    assert line.startswith('root.cuda = ""') and line.endswith("locked")


def test_site_settings_that_this_node_cannot_reach_are_named(load, tmp_path):
    (tmp_path / "etc/cudabuild").rename(tmp_path / "elsewhere")
    (tmp_path / "etc/cudabuild").symlink_to(tmp_path / "not-mounted")
    (warning,) = load().warnings
    assert f"{tmp_path}/etc/cudabuild cannot be opened" in warning


def test_naming_another_site_file_lifts_no_lock(load, tmp_path):
    config = load(CUDABUILD_SITE_CONFIG=str(write(tmp_path / "mine.toml", "login_jobs = 64")))
    assert (config.settings.login_jobs, config.settings.root) == (2, {"cudnn": "/sw/cudnn"})
    assert config.settings.cache_size == "5G" and len(config.warnings) == 1


def test_a_locked_login_limit_holds_against_jobs(load):
    machine = Machine(Limit(64, ""), Limit(1 << 40, ""), (), ())
    for config, environ in ((load({"jobs": "32"}), {}), (load(), {"MAX_JOBS": "32"})):
        assert choose_jobs(config, environ, machine, on_login_node=True).slots == 2
        assert choose_jobs(config, environ, machine, on_login_node=False).slots == 32


def test_a_fix_that_a_lock_would_refuse_is_not_printed_as_a_command(load):
    invocation = Invocation(command=("make",), locks=load().locks)
    for name, is_locked in (("cudnn", True), ("nccl", False)):
        text = render(Fix.again(settings={"root": (f"{name}=/x",)}), invocation)
        assert (not text.command, "admins" in text.note) == (is_locked, is_locked)


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("etc/cudabuild/config.toml", "locked = ['ach']", "did you mean arch"),
        ("etc/cudabuild/config.toml", "locked = true", "a list of settings' names"),
        ("etc/cudabuild/config.toml", "locked = 'jobs.max'", "lock jobs"),
        ("cudabuild.toml", "locked = ['arch']", "only a site's file"),
    ],
)
def test_a_mistaken_lock(load, tmp_path, file, text, said):
    write(tmp_path / file, text)
    with pytest.raises(UserError, match=f"{file}:1") as refused:
        load()
    assert said in refused.value.cause + refused.value.fix


def test_locks_outrank_the_variables_of_other_tools(shell):
    sites, mine = (tools.cudnn(shell.folder / name) for name in ("sites", "mine"))
    text = f"locked = 'arch, jobs, root'\narch = 90\njobs = 1\nroot.cudnn = '{sites}'"
    shell.env["CUDABUILD_SITE_CONFIG"] = str(write(shell.folder / "site.toml", text))
    shell.env |= {"TORCH_CUDA_ARCH_LIST": "7.5", "MAX_JOBS": "9", "CUDNN_ROOT": str(mine)}
    found = shell.json("env", "--partition=any")
    assert (found["archs"], found["env"]["MAX_JOBS"]) == (["9.0"], "1")
    assert found["components"]["cudnn"]["root"] == str(sites)
    done = shell.cudabuild("config")
    assert "site.toml:3, locked" in done.stdout and "MAX_JOBS is not used" in done.stderr

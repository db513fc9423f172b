"""A cached wheel is served only where all that its build read is the same."""

import os
import subprocess
import sys
import time
import zipfile

import pytest

from cudabuild._package.wheel_inputs import Surroundings
from cudabuild._package.wheel_journal import UnseenInputs, list_inputs, places_in
from cudabuild._runtime.reads import journal

from support.tools import write

WATCH = """from cudabuild._runtime.reads.python import watch
import glob, importlib.metadata, importlib.util, os, pathlib, shutil, subprocess, sys
sys.path.append("../site")
watch()
open(__file__).read()  # as setuptools does
def run(line): subprocess.run(line.split(), capture_output=True)
"""
HEADER = "#include <lib/api.h>\nint main(void) { return 0; }\n"
COMPILE = "run('gcc -I../first -I../outside main.c -o main')"
LINK = "run('gcc -shared -L../first -L../outside -lsite -Wl,--version-script=../outside/map')"
HELPER = """import os
def ask(name): return os.getenv(name)
def find(name):
    for folder in os.environ["PATH"].split(":"): os.access(f"{folder}/{name}", os.X_OK)
"""
PLUGIN = "[setuptools.finalize_distribution_options]\nx = x:y\n"


class Build:
    """A setup.py in `source`, beside the folders that it may read."""

    def __init__(self, folder):
        self.folder = folder
        self.environ = {"PATH": f"{folder}/first:/usr/bin:/bin", "USER": "one", "MAX_JOBS": "1"}
        for name, text in {
            "source/main.c": HEADER,
            "first/lib/other.h": "",
            "first/extra/other.h": "",
            "outside/lib/api.h": "#if __has_include(<extra/new.h>)\n#endif\n",
            "outside/libsite.a": "!<arch>\n",
            "outside/libthin.a": "!<thin>\n",
            "outside/map": "{};",
            "outside/text": "1",
            "site/helper.py": HELPER,
            "site/dep-1.dist-info/METADATA": "Name: dep\nVersion: 1\n",
        }.items():
            write(folder / name, text)
        write(folder / "outside/script", "#!/bin/sh\n", executable=True)

    def look(self):
        return Surroundings({"<env>": self.folder / "site"}, [self.folder / "site"], self.environ)

    def inputs_of(self, code):
        log, started = write(self.folder / "journal"), time.time_ns()
        script = write(self.folder / "source/setup.py", WATCH + code)
        environ = {**self.environ, journal.VARIABLE: str(log)}
        subprocess.run([sys.executable, script], cwd=script.parent, env=environ, check=True)
        here = self.look()
        names = list_inputs(journal.read(str(log)), [script.parent], started, here)
        return {name: here.state(name) for name in names}


@pytest.fixture
def build(tmp_path):
    return Build(tmp_path)


@pytest.mark.parametrize(
    ("code", "changed", "named"),
    [
        ("open('../outside/text').read()", "outside/text", "outside/text"),
        ("os.path.exists('../outside/new')", "outside/new", "outside/new"),
        ("pathlib.Path('../outside/new').is_file()", "outside/new", "outside/new"),
        ("os.path.getsize('../outside/text')", "outside/text", "outside/text"),
        ("glob.glob('../outside/*.x')", "outside/new.x", "outside"),
        ("shutil.which('tool')", "first/tool", "program tool"),
        ("shutil.which('tool', path='../outside')", "outside/tool", "outside/tool"),
        ("os.system('type tool')", "first/tool", "program tool"),
        ("subprocess.run(['bash', '-c', 'type tool', 'name'])", "first/tool", "program tool"),
        ("import helper; helper.find('tool')", "first/tool", "program tool"),
        ("run('git --version')", "first/git", "program git"),
        (COMPILE, "first/as", "program as"),
        (LINK, "first/ld", "program ld"),
        ("os.link('../outside/text', 'copy')", "outside/text", "outside/text"),
        ("os.symlink('../outside', 'l'); open('l/text'); os.unlink('l')", "outside/text", "/text"),
        ("os.open('text', 0, dir_fd=os.open('../outside', 0))", "outside/text", "outside/text"),
        ("import sqlite3; sqlite3.connect('../outside/text')", "outside/text", "outside/text"),
        ("list(importlib.metadata.distributions())", None, "which the build went through,"),
        ("exec('def f(): pkg_resources.get_distribution(f)')", None, "the build went through,"),
        ("run('gcc -B../outside -print-file-name=libx.so')", "outside/libx.so", "outside/libx.so"),
        ("run('gcc -B../outside -I../outside -c main.c')", "outside/as", "outside/as"),
        ("import helper", "site/helper.py", "site/helper.py"),
        ("importlib.util.find_spec('optional')", "site/optional.py", "optional"),
        ("importlib.metadata.version('dep')", "site/dep-0.dist-info/METADATA", "dep"),
        ("", "site/plugin-1.dist-info/entry_points.txt", "plugins"),
        (COMPILE, "outside/lib/api.h", "outside/lib/api.h"),
        (COMPILE, "first/lib/api.h", "first/lib"),
        ("run('gcc -I../first -c main.c')", "first/lib/api.h", "first/lib/api.h"),
        (COMPILE, "first/extra/new.h", "first/extra/new.h"),
        (LINK, "outside/libsite.a", "outside/libsite.a"),
        (LINK, "first/libsite.so", "first/libsite.so"),
        (LINK, "outside/map", "outside/map"),
    ],
)
def test_a_change_to_what_was_read_is_seen(build, code, changed, named):
    inputs = build.inputs_of(code)
    write(build.folder / "site/unrelated-1.dist-info/METADATA")
    write(build.folder / "site/unrelated.py")
    if changed:
        assert build.look().first_difference(inputs) is None
        write(build.folder / changed, PLUGIN, executable=True)
    assert build.look().first_difference(inputs).endswith(named)


def test_a_link_that_leads_elsewhere_is_seen(build):
    link = build.folder / "current"
    link.symlink_to("first")
    inputs = build.inputs_of("pathlib.Path('../current').resolve()")
    link.unlink()
    link.symlink_to("outside")
    assert build.look().first_difference(inputs) == f"the link {link}"


def test_what_a_link_in_the_source_leads_to_is_read_too(build):
    (build.folder / "source/lib").symlink_to(build.folder / "outside/lib")
    (build.folder / "source/same.c").symlink_to("main.c")
    inputs = build.inputs_of("run('gcc -I. -c same.c'); os.path.exists('/dev/infiniband')")
    assert "path /dev/infiniband" in inputs and not [name for name in inputs if "/source" in name]
    write(build.folder / "outside/lib/api.h")
    assert build.look().first_difference(inputs) == f"the file {build.folder}/outside/lib/api.h"


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("os.getenv('MINE')", "MINE"),
        ("'SLURM_JOB_ID' in os.environ", "SLURM_JOB_ID"),
        ("os.environ.get('DS_' + 'OP')", "DS_OP"),
        ("os.environb.get(b'MINE')", "MINE"),
        ("os.environ.setdefault('MINE', '1')", "MINE"),
        ("os.path.expandvars('${mine}')", "mine"),
        ("import getpass; getpass.getuser()", "USER"),
        ("os.environ['PATH'].split(':')", "PATH"),
        ("import helper; helper.ask('MINE')", "MINE"),
        ("import helper; helper.find('tool'); helper.ask('PATH')", "PATH"),
        ("[n for n in os.environ if n[:3] == 'DS_']", "DS_OP"),
        ("dict(os.environ).get('mine')", "mine"),
        ("os.environ.copy()['USER']", "USER"),
        ("run('../outside/script --version')", "ANY"),
        ("str(os.environ)", "ANY"),
        ("exec('import posix; posix.environ.get(bytes(1))')", "ANY"),
        ("open('/proc/self/environ').read()", "ANY"),
        ("import ctypes; ctypes.CDLL(None).getenv(b'ANY')", "ANY"),
        ("", "CPATH"),
        ("", "NVCC_APPEND_FLAGS"),
        ("", "LD_RUN_PATH"),
    ],
)
def test_a_variable_counts_if_the_build_may_have_read_it(build, code, name):
    inputs = build.inputs_of(code)
    assert "one" not in inputs.values()
    build.environ |= {"MAX_JOBS": "2", "SSH_TTY": "2"}
    assert build.look().first_difference(inputs) is None
    build.environ[name] = build.environ.get(name, "") + ":/other"
    assert list(build.look().differences(inputs)) == [f"the variable {name}"]


def test_a_colleagues_variables_and_path_do_not_count(build):
    code = "import helper; helper.ask('USER'); os.getenv('MAX_JOBS'); shutil.which('tool')\n"
    inputs = build.inputs_of(f"{code}helper.find('tool'); {COMPILE}; {LINK}")
    build.environ = {"PATH": "/two/bin:/usr/bin:/bin", "USER": "two", "SCRATCH": "/scratch/two"}
    build.environ["LD_LIBRARY_PATH"] = "/two/lib"
    assert build.look().first_difference(inputs) is None


def test_what_the_loader_would_find_counts(build):
    write(build.folder / "outside/libshared.so", "\x7fELF")
    code = (
        "import ctypes, contextlib\nwith contextlib.suppress(OSError): ctypes.CDLL('libshared.so')"
    )
    loads, links = build.inputs_of(code), build.inputs_of("run('gcc -L../outside -lshared')")
    build.environ["LD_LIBRARY_PATH"] = f"{build.folder}/outside"
    assert build.look().first_difference(loads) == "the library libshared.so"
    assert build.look().first_difference(links).endswith(f"PATH has {build.folder}/outside")


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("run('gcc -shared -L../outside -lthin')", "libthin.a only names"),
        ("run('make')", "it ran make"),
        ("import ctypes; ctypes.CDLL(None).system(b'true')", "it called system"),
        ("subprocess.run('gcc -xc -c -'.split(), input=b'')", "on stdin"),
        ("os.system('cat ../outside/text > copy')", "it ran sh"),
        ("run(sys.executable + ' -I -c 1')", "it ran python"),
        ("subprocess.run(['git', 'log'], cwd='..')", "it ran git"),
        ("open('main.c', 'w').write('asm(\".incbin x\");'); run('gcc -c main.c')", "main.c"),
        ("open('../outside/text').read(); os.utime('../outside/text', (2e9, 2e9))", "changed"),
        (
            "import socket; server = socket.create_server(('127.0.0.1', 0))\n"
            "socket.create_connection(server.getsockname())",
            "network",
        ),
    ],
)
def test_a_build_that_reads_the_unknown_is_not_kept(build, code, reason):
    with pytest.raises(UnseenInputs, match=reason):
        build.inputs_of(code)


@pytest.mark.parametrize(
    ("line", "is_known"),
    [
        ("printf '' | $CXX -dM -E -x c++ -", True),
        ("$CXX -dM -E -x c++ - </dev/null", True),
        ("printf '' | $CXX -dM -E -include stdio.h -x c++ -", False),
        ("(sleep 0.3; echo '#include <stdio.h>') | $CXX -dM -E -x c++ -", False),
    ],
)
def test_an_empty_source_on_stdin_reads_nothing(shell, line, is_known):
    log = write(shell.folder / "journal")
    shell.with_toolkit().activate("--arch", "90")
    macros = shell.run("sh", "-c", line, **{journal.VARIABLE: str(log)}).stdout
    assert "__GNUC__" in macros and ("#define BUFSIZ" not in macros) == is_known
    assert (b"on stdin" not in log.read_bytes()) == is_known


def test_what_a_build_makes_for_itself_is_no_input(build):
    code = (
        "import tempfile; folder = tempfile.mkdtemp(dir='..'); file = pathlib.Path(folder, 'x')\n"
        "file.write_text('1'); file.read_text(); run('make --version'); run('git describe')"
    )
    assert not [name for name in build.inputs_of(code) if f"{build.folder}/tmp" in name]


@pytest.mark.parametrize(
    ("content", "is_tied"),
    [
        (b"PREFIX = '@'", True),
        (b"INCLUDE = '@/include/'", True),
        (b"\x7fELF\0@/lib\0", True),
        (b"\x7fELF\0@/torch/include/c10/Half.h\0", False),
        (b"@2/lib", False),
    ],
)
def test_a_wheel_that_names_its_environment_stays_there(build, content, is_tied):
    wheel = build.folder / "x.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("x", content.replace(b"@", os.fsencode(build.folder / "site")))
    assert places_in(wheel, build.look(), ["<env>"]) == ["place <env>"] * is_tied

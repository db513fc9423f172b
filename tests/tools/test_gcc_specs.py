"""A gcc with a specs file, as conda's and Spack's, is cached unless that changes compiles."""

import shutil
import time
from pathlib import Path

import pytest

from cudabuild._runtime.execute.gcc_specs import check_specs
from cudabuild._runtime.execute.line import NotRepeatable

from support.tools import write

OF_SPACK = "# Generated\n\n*link_libgcc:\n+ -rpath {0}/lib64\n\n*self_spec:\n+ -B{0}/binutils\n\n"
OF_CONDA = "*cpp_options:\n+ -isystem {0}/extra\n\n*cc1_options:\n+ -isystem {0}/extra\n\n"


class Site:
    """The real gcc's driver in a prefix of its own, where it reads the files that we write."""

    def __init__(self, shell):
        self.shell, self.prefix = shell, shell.folder / "gcc"
        home = Path(shell.run("gcc", "-print-libgcc-file-name").stdout.strip()).parent
        self.home = self.prefix / home.relative_to("/usr")
        for folder in (self.home, self.prefix / "bin", self.prefix / "binutils"):
            folder.mkdir(parents=True)
        for path in home.iterdir():
            (self.home / path.name).symlink_to(path)
        for name in ("include", "libexec"):
            (self.prefix / name).symlink_to(f"/usr/{name}")
        for name in ("gcc", "g++"):
            shutil.copy(f"/usr/bin/{name}", self.prefix / "bin")
        self.built_in = shell.run("gcc", "-dumpspecs").stdout.strip() + "\n\n"
        write(shell.folder / "own/a.h", "#define A 1\n")
        write(shell.folder / "a.cpp", "#include <a.h>\nint main() { return A; }\n")
        rule = "$(CXX) -idirafter own -c a.cpp -o a.o && $(CXX) a.o -o app"
        write(shell.folder / "Makefile", f"app:\n\t{rule}\n")
        shell.with_toolkit().env |= {"CUDABUILD_HOST_COMPILER": str(self.prefix / "bin/g++")}

    def add(self, text):
        write(self.home / "specs", self.built_in + text.format(self.prefix))

    def hits(self):
        time.sleep(0.02)  # the cache distrusts a file as young as the compile
        self.said = self.shell.cudabuild("-vv", "--arch=90", "make", "-B").stderr
        return "1 from the cache" in self.said


@pytest.fixture
def site(shell):
    return Site(shell)


def test_spacks_is_cached_until_its_assembler_changes(site):
    site.add(OF_SPACK)
    assert [site.hits(), site.hits()] == [False, True]
    (site.prefix / "binutils/as").symlink_to(shutil.which("as"))
    assert not site.hits()


def test_condas_is_cached_until_its_folder_hides_a_header(site):
    site.add(OF_CONDA)
    assert [site.hits(), site.hits()] == [False, True]
    write(site.prefix / "extra/a.h", "#define A 2\n")
    assert not site.hits()
    site.shell.run("./app", status=2)


@pytest.mark.parametrize(
    "text",
    [
        "*cc1plus:\n-DMORE\n\n",
        "*cpp:\n+ -include /dev/null\n\n",
        "*cc1_options:\n+ -isystem {0}/extra\n\n",
    ],
)
def test_one_that_changes_compiles_is_not_cached(site, text):
    site.add(text)
    assert [site.hits(), site.hits()] == [False, False]
    assert "changes compiles" in site.said


def test_a_file_that_condas_gcc_would_include_counts_before_it_exists(site):
    """Only conda's gcc takes a directive in its main file, so this one does not read it."""
    files = [str(site.home / name) for name in ("specs", "conda.specs")]
    site.add("%include_noerr <conda.specs>\n")
    assert check_specs(files[:1], site.built_in) == ([], files)
    write(site.home / "conda.specs", "%rename cc1plus link_more\n")
    with pytest.raises(NotRepeatable, match="%rename"):
        check_specs(files, site.built_in)

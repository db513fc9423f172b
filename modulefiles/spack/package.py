import os

from spack.package import Executable, Package, depends_on, mkdirp, symlink, version


class Cudabuild(Package):
    """Build CUDA extensions from the loaded modules."""

    git = "file:///path/to/your/clone/of/cudabuild"

    version("main", branch="main")

    # Link dependencies stay installed, but are not put on the user's PATH.
    depends_on("python@3.9:", type=("build", "link"))

    def install(self, spec, prefix):
        private = prefix.private
        mkdirp(private)
        install = Executable("modulefiles/install")
        install.add_default_env("PYTHON", spec["python"].command.path)
        # Add "--wheels", DIR for no network, and "--settings", DIR for the site's settings.
        install(private)
        symlink(os.path.join(private, "share/cudabuild/bin"), prefix.bin)

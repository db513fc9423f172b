"""A site's modules in EasyBuild's hierarchical scheme, with the spider cache that Lmod makes."""

import subprocess

from support import tools

LMOD = tools.MODULE_COMMANDS["lmod"][1]
GCCS = ("10.3.0", "11.3.0", "12.2.0", "12.3.0", "13.2.0", "13.3.0", "14.2.0", "14.3.0")
_ABOUT = "A library for scientific computing, with a description as long as the real ones. " * 3


def modulefile(folder, name, *lines):
    family, root = name.partition("/")[0], f"/sw/software/{name}"
    usual = [
        f"help([==[\nDescription\n===========\n{_ABOUT}\n]==])",
        f"whatis([==[Description: {_ABOUT}]==])",
        f"whatis([==[URL: {family}.example]==])",
        f'conflict("{family}")',
        f'prepend_path("CMAKE_PREFIX_PATH", "{root}")',
        f'prepend_path("LD_LIBRARY_PATH", "{root}/lib")',
        f'prepend_path("PATH", "{root}/bin")',
    ]
    tools.write(folder / f"{name}.lua", "\n".join([*usual, *lines, ""]))


def generate(root, count):
    """Write `count` modules on four levels, with no CUDA. Gives the folder for MODULEPATH."""
    core, levels = root / "Core", [root / "Core"]
    for gcc in GCCS:
        below = [root / f"Compiler/{name}/{gcc}" for name in ("GCCcore", "GCC")]
        below.append(root / f"MPI/GCC/{gcc}/OpenMPI/4.1.5")
        opens = [f'prepend_path("MODULEPATH", "{folder}")' for folder in below]
        modulefile(core, f"GCCcore/{gcc}", opens[0])
        modulefile(core, f"GCC/{gcc}", f'depends_on("GCCcore/{gcc}")', opens[1])
        modulefile(below[1], "OpenMPI/4.1.5", opens[2])
        levels += below
    for number in range(count - 3 * len(GCCS)):
        place, level = divmod(number, len(levels))
        modulefile(levels[level], f"package{place * 4 + level % 4}/{level}.0")
    return core


def make_spider_cache(root, modulepath):
    """Do as a site's cron job does. Gives the variable that leads Lmod to the cache."""
    cache, stamp = root / "cache", root / "timestamp"
    update = [LMOD.with_name("update_lmod_system_cache_files"), "-d", cache, "-t", stamp]
    env = {"PATH": "/usr/bin:/bin", "HOME": str(root)}
    subprocess.run([*update, modulepath], env=env, check=True)
    text = f'scDescriptT = {{ {{ dir = "{cache}", timestamp = "{stamp}" }} }}\n'
    return {"LMOD_RC": str(tools.write(root / "lmodrc.lua", text))}

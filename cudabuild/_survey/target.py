"""The Python that we build for, which need not be the one that runs us."""

from __future__ import annotations

import ast
from pathlib import Path

from .._errors import UserError
from .._model import Environ, Target
from . import container
from .programs import ask

_PROBE = """
import os, site, sys, sysconfig
paths, var = sysconfig.get_paths(), sysconfig.get_config_var
print("\\n" + repr(dict(
    python=sys.executable, version=tuple(sys.version_info[:3]), abi=var("SOABI"),
    prefix=sys.prefix, base=getattr(sys, "base_prefix", sys.prefix), site=paths["platlib"],
    path=sys.path, include=paths["include"], cflags=var("CFLAGS"), link=var("LDSHARED"),
    sites=site.getsitepackages(), user=site.ENABLE_USER_SITE and site.getusersitepackages(),
    sees_us=os.path.exists(sys.argv[1]),
    image=os.environ.get("APPTAINER_CONTAINER") or os.environ.get("SINGULARITY_CONTAINER"),
)))
"""


def probe(python: Path, environ: Environ, argv: tuple[str, ...] = ()) -> Target:
    # Started in /, so that no file of the current folder stands in for the standard library.
    answer = ask([python, "-c", _PROBE, __file__], environ, timeout=60, cwd=Path("/"))
    try:
        facts = ast.literal_eval(answer.out.strip().rpartition("\n")[2])
        is_elsewhere = facts["image"] != container.image(environ) or not facts["sees_us"]
    except (ValueError, SyntaxError, KeyError, TypeError):
        reason = (answer.err.strip() or "it printed nothing").splitlines()[-1]
        raise UserError(
            f"{python} does not run as a Python: {reason}",
            "load the module that it was made with, or name another with --python",
        ) from None
    if is_elsewhere:
        raise container.wrapper_error(python, facts["image"], facts["python"], argv)
    return Target(
        python=Path(facts["python"] or python),
        version=facts["version"],
        abi=facts["abi"] or "",
        prefix=Path(facts["prefix"]),
        base_prefix=Path(facts["base"]),
        site=Path(facts["site"]),
        path=tuple(Path(entry) for entry in facts["path"] if entry),
        include=Path(facts["include"]),
        cflags=tuple((facts["cflags"] or "").split()),
        link_command=facts["link"] or "",
        user_site=Path(facts["user"]) if facts["user"] else None,
        site_folders=tuple(map(Path, filter(None, [facts["user"], *facts["sites"]]))),
    )

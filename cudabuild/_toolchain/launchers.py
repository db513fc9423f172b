"""The scripts that start a view's shims."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping

HERE = "@VIEW@"  # stands for the view's folder, whose name depends on these texts
START = "shim/start.py"
FROZEN_PACKAGE = "shim/cudabuild_runtime"
_LAST_LINE = "# end\n"

# The view holds its own copy of the rewriter, and needs no particular Python: a build folder that
# remembers the view still builds after this cudabuild is upgraded or removed.
#
# The braces make a script that is cut short a syntax error. Python prints a traceback for a SIGINT
# while it starts, unless it finds the signal ignored; the first trap tells whether it already was.
_LAUNCHER = """#!{shell}
{{
_cb_int=ignored; trap _cb_int=default INT; kill -INT $$; trap '' INT
for _cb_python in {python} /usr/bin/python3 python3; do
  command -v "$_cb_python" >/dev/null && break
done
exec "$_cb_python" -ISc '{bootstrap}' $_cb_int {here} {role} "$@"
}}
"""
# The check of the check lies in the launcher: an empty script would succeed.
_BOOTSTRAP = f"""import _signal, gc, sys
if sys.argv.pop(1) == "default": _signal.signal(2, _signal.SIG_DFL)
gc.disable()
try:
    with open(sys.argv[1] + "/{START}") as file: start = file.read()
except (OSError, ValueError): start = ""
damaged = "cudabuild: the toolkit view %s is damaged\\n  fix: run this command behind cudabuild, \
which mends the view" % sys.argv[1]
if not start.endswith("{_LAST_LINE.strip()}\\n"): sys.exit(damaged)
exec(start)"""
_START = """import os
view = sys.argv[1]
try:
    is_whole = all(os.stat(f"{{view}}/{{name}}").st_size == size for name, size in {sizes!r})
    is_whole &= all(len(os.listdir(f"{{view}}/{{name}}")) >= count for name, count in {counts!r})
except OSError:
    is_whole = False
if not is_whole:
    sys.exit(damaged)
sys.path.insert(0, view + "/shim")
try:
    from cudabuild_runtime.rewrite.main import main
except Exception as error:
    sys.exit(f"{{damaged}}  # {{error!r}}")
status = main(damaged)
if isinstance(status, int):  # Python's own exit spends milliseconds on freeing memory
    sys.stdout and sys.stdout.flush()
    os._exit(status)
sys.exit(status)
"""


def launcher(role: str) -> str:
    # dash drops bash's exported functions, such as `module`, which a Makefile may call.
    keeps_functions = role.endswith("make") and os.path.exists("/bin/bash")
    return _LAUNCHER.format(
        shell="/bin/bash -p" if keeps_functions else "/bin/sh",
        python=shlex.quote(os.path.realpath(sys.executable)),
        bootstrap=_BOOTSTRAP,
        here=HERE,
        role=role,
    )


def start_script(code: Mapping[str, str], counts: Mapping[str, int]) -> str:
    """`code`: the frozen files. `counts`: how many links each of some folders holds."""
    sizes = sorted((path, len(text.encode())) for path, text in code.items())
    return _START.format(sizes=sizes, counts=sorted(counts.items())) + _LAST_LINE

"""The "compiler" that ccache is given: see `store`."""

# It lies in the view, since a temporary folder may be mounted noexec.
STORE_SCRIPT_PATH = "store/gcc"
STORE_SCRIPT = """#!/bin/sh
case " $* " in *" -E "*) exit 1;; esac
test -e made.o && cp made.o out.o && cp made.d out.d && cat made.txt >&2
"""

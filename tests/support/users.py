"""The shell of a user without root. Only root can start one."""

import os
import shlex
import sys
from pathlib import Path

from support import tools
from support.shell import Shell


def _closed_folders():
    """Give each folder that hides our tools from other users, such as /root, with those tools."""
    python = tools.TORCH_PYTHON.resolve().parent.parent
    needed = {tools.TESTS.parent, tools.TOOLS, python, Path(sys.prefix), Path(sys.base_prefix)}
    closed = {}
    for folder in sorted(path.resolve() for path in needed):
        top = next((p for p in reversed(folder.parents) if not p.stat().st_mode & 0o001), None)
        if top and not any(map(folder.is_relative_to, closed.get(top, ()))):
            closed.setdefault(top, []).append(folder)
    return closed


class User(Shell):
    """Each command has a mount namespace of its own, in which the tools can be reached."""

    def __init__(self, folder, uid, groups=(), umask="022"):
        folder.mkdir()
        super().__init__(folder)
        self.uid = uid
        self.env = {name: v for name, v in self.env.items() if not name.startswith(("PIP", "UV"))}
        self.env |= {"USER": folder.name, "TMPDIR": str(folder / "tmp")}
        (folder / "tmp").mkdir()
        lines = []
        for number, (top, folders) in enumerate(_closed_folders().items()):
            stand_in = folder.parent / f"open-{number}"
            for tool in folders:
                (place := stand_in / tool.relative_to(top)).mkdir(parents=True, exist_ok=True)
                lines.append(shlex.join(["mount", "--bind", str(tool), str(place)]))
            lines.append(shlex.join(["mount", "--rbind", str(stand_in), str(top)]))
        member = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
        lines += [f"umask {umask}", f'exec setpriv --reuid={uid} --regid={uid} {member} "$@"']
        self._prefix = ["unshare", "--mount", "sh", "-ec", "\n".join(lines), "sh"]
        folder.chmod(0o700)

    def run(self, *argv, **options):
        for path in (self.folder, *self.folder.rglob("*")):  # the test has made them, as root
            if path.lstat().st_uid == 0:
                os.lchown(path, self.uid, self.uid)
        return super().run(*self._prefix, *argv, **options)

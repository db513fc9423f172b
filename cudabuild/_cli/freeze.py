"""`cudabuild freeze`."""

from __future__ import annotations

from .._driver.freezing import freeze
from .._driver.survey import Call, survey
from .._package.frozen import write_frozen
from .parser import Parsed


def main(call: Call, parsed: Parsed) -> int:
    setup, extensions, remarks = freeze(survey(call))
    remarks = [call.console.masker.text(" ".join(remark.split())) for remark in remarks]
    for remark in remarks:
        call.console.say(remark, urgent=True)
    if not extensions:
        call.console.say("there is no extension to freeze in this environment")
    print(write_frozen(setup, extensions, remarks), end="")
    return 0

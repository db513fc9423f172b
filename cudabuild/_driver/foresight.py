"""For `doctor` and `--dry-run`: what an install will find when it compares NVIDIA's libraries."""

from __future__ import annotations

from .._core.finding import Finding, apply_ignores
from .survey import Survey


def foresee_libraries(survey: Survey) -> list[Finding]:
    """Give the findings that would stop it. No index is asked, so a newer wheel counts as had."""
    call, python = survey.call, survey.toolchain.python
    if python is None or (call.frontend.argv and not call.request.installs):
        return []
    recipes = []
    for subject in survey.subjects:
        named = call.request.named(subject.name)
        is_unknown_checkout = subject.source is None and named and named.location
        if subject.recipe and subject.recipe.library_symbols and not is_unknown_checkout:
            recipes.append(subject.recipe)
    if not recipes:
        return []
    from .verification import library_supply  # slow to import

    supply = library_supply(survey)
    found = [finding for recipe in recipes for finding in supply.foresee_declared(recipe)]
    return apply_ignores(found, call.settings.ignore)

"""The options of pip, uv and build. Where uv takes pip's spelling too, that one is the name."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .options import Grammar, Options

PIP = Grammar(
    with_value="""
        --abi --all-releases --build-constraint --build-dir/--build-directory/-b --build-option
        --cache-dir --cert --client-cert
        --config-settings/-C --constraint/-c --dest/--destination-dir/--destination-directory/-d
        --editable/-e --exists-action --extra-index-url --find-links/-f --global-option --group
        --hash --implementation --index-url/--pypi-url/-i --install-option --keyring-provider
        --log/--log-file/--local-log --no-binary --only-binary --only-final --platform --prefix
        --progress-bar --proxy --python --python-version --refresh-package --report
        --requirement/-r --requirements-from-script --resume-retries --retries --root
        --root-user-action --src/--source/--source-dir/--source-directory --target/-t
        --timeout/--default-timeout --trusted-host --upgrade-strategy --uploaded-prior-to
        --use-deprecated --use-feature --wheel-dir/-w
    """,
    switches="""
        --break-system-packages --check-build-dependencies --compile --debug
        --disable-pip-version-check --dry-run --force-reinstall --help/-h --ignore-installed/-I
        --ignore-requires-python --isolated --no-build-isolation --no-cache-dir --no-clean
        --no-color --no-compile --no-deps/--no-dependencies --no-index --no-input --no-proxy-env
        --no-python-version-warning --no-require-hashes --no-use-pep517 --no-user --no-verify
        --no-warn-conflicts --no-warn-script-location --only-deps/--only-dependencies --pre
        --prefer-binary --quiet/-q --require-hashes --require-virtualenv/--require-venv
        --upgrade/-U --use-pep517 --user --verbose/-v --version/-V
    """,
    abbreviates=True,
    variables="""
        PIP_BUILD_CONSTRAINT/--build-constraint PIP_CONSTRAINT/--constraint PIP_DRY_RUN/--dry-run
        PIP_EDITABLE/--editable PIP_FORCE_REINSTALL/--force-reinstall PIP_NO_DEPS/--no-deps
        PIP_NO_DEPENDENCIES/--no-deps PIP_IGNORE_INSTALLED/--ignore-installed PIP_PREFIX/--prefix
        PIP_REQUIREMENT/--requirement PIP_REQUIRE_HASHES/--require-hashes PIP_ROOT/--root
        PIP_TARGET/--target PIP_UPGRADE/--upgrade PIP_USER/--user PIP_WHEEL_DIR/--wheel-dir
    """,
    ignores_variables_with="--isolated",
)

_UV_WITH_VALUE = """
    --allow-insecure-host/--trusted-host --build-constraint/--build-constraints/-b --cache-dir
    --cert --color --config-file --config-settings/--config-setting/-C --config-settings-package
    --constraint/--constraints/-c --default-index --directory --exclude-newer
    --exclude-newer-package --excludes --extra --extra-index-url --find-links/-f --fork-strategy
    --group --index --index-strategy --index-url/-i --keyring-provider --link-mode
    --no-binary-package --no-build-isolation-package --no-build-package --no-editable-package
    --no-extra --no-group --no-install-package --no-sources-package --only-group --output-format
    --override/--overrides --package --prerelease --prerelease-package --project --python/-p
    --python-platform --python-preference --python-version --refresh-package --reinstall-package
    --requirement/--requirements/-r --resolution --torch-backend --upgrade-group
    --upgrade-package/-P --only-install-package --preview-features --python-fetch --tls-ca-store
    --variants-target
"""
_UV_SWITCHES = """
    --force-reinstall/--reinstall --help/-h --no-cache-dir/--no-cache/-n --quiet/-q --upgrade/-U
    --verbose/-v --version/-V --all-extras --allow-python-downloads --build --build-isolation
    --check --compile-bytecode/--compile --dry-run --exact --inexact --isolated --managed-python
    --native-tls --no-all-extras --no-build --no-build-isolation --no-color
    --no-compile-bytecode/--no-compile --no-config --no-editable --no-index --no-installer-metadata
    --no-managed-python --no-native-tls --no-offline --no-preview --no-progress
    --no-python-downloads --no-refresh --no-reinstall --no-require-build-hashes --no-require-hashes
    --no-sources --no-system-certs --no-upgrade --no-verify-hashes --offline --pre --preview
    --refresh --require-build-hashes --require-hashes --show-settings --system-certs --verify-hashes
"""
_UV_PROJECT_SWITCHES = f"""
    {_UV_SWITCHES} --active --all-groups --all-packages --binary --dev --editable --frozen --locked
    --no-active --no-binary --no-default-groups --no-dev --no-frozen --no-locked --no-sync
    --no-workspace --only-dev
"""
_UV_VARIABLES = "UV_NO_CACHE/--no-cache-dir UV_PROJECT/--project UV_WORKING_DIR/--directory"
_UV_PROJECT_VARIABLES = f"""
    {_UV_VARIABLES} UV_ISOLATED/--isolated UV_NO_PROJECT/--no-project UV_NO_SYNC/--no-sync
"""
UV_PIP = Grammar(
    with_value=f"""
        {_UV_WITH_VALUE} --editable/-e --no-binary --only-binary --prefix --target/-t
        --build-option --global-option --install-option --client-cert --config --pip-args
        --python-executable
    """,
    switches=f"""
        {_UV_SWITCHES} --allow-empty-requirements --ask/-a --break-system-packages --deps
        --disable-pip-version-check --no-allow-empty-requirements --no-break-system-packages
        --no-deps --no-strict --no-system --strict --system --user
    """,
    variables=f"""
        {_UV_VARIABLES} UV_BUILD_CONSTRAINT/--build-constraint UV_CONSTRAINT/--constraint
        UV_EXCLUDE/--excludes UV_OVERRIDE/--override UV_REQUIRE_HASHES/--require-hashes
    """,
    short_equals=True,
)
UV_PROJECT = Grammar(
    with_value=f"""
        {_UV_WITH_VALUE} --bounds --branch --marker/-m --optional --out-dir/-o --rev --script --tag
    """,
    switches=f"""
        {_UV_PROJECT_SWITCHES} --build-logs --check-exists --clear --create-gitignore --force-pep517
        --lfs --list --no-build-logs --no-check --no-create-gitignore --no-install-local
        --no-install-project --no-install-workspace --only-install-local --only-install-project
        --only-install-workspace --raw/--raw-sources --sdist --skip-dependency-check --wheel
        --workspace
    """,
    variables=_UV_PROJECT_VARIABLES,
    short_equals=True,
)
UV_RUN = Grammar(
    with_value=f"""
        {_UV_WITH_VALUE} --env-file --max-recursion-depth --with/-w --with-editable
        --with-requirements
    """,
    switches=f"""
        {_UV_PROJECT_SWITCHES} --gui-script --module/-m --no-env-file --no-project --script/-s
        --show-resolution
    """,
    variables=_UV_PROJECT_VARIABLES,
    short_equals=True,
)

BUILD = Grammar(
    with_value="""
        --config-json --config-setting/-C --dependency-constraints-txt --env-dir --installer
        --outdir/-o --report --sdist-extract-dir
    """,
    switches="""
        --help/-h --no-isolation/-n --quiet/-q --sdist/-s --skip-dependency-check/-x --verbose/-v
        --version/-V --wheel/-w --metadata
    """,
    abbreviates=True,
    short_equals=True,
)

# By tool, the verbs that may build a package.
_VERBS = {
    "pip": dict.fromkeys(("install", "wheel", "download"), PIP),
    "uv": {
        **dict.fromkeys(("pip install", "pip sync"), UV_PIP),
        **dict.fromkeys(("sync", "add", "lock", "build"), UV_PROJECT),
        "run": UV_RUN,
    },
}


class Reading(NamedTuple):
    """A call of pip, uv or build, as the tool reads it."""

    verb: str  # such as `pip install` for uv; empty for build
    grammar: Grammar
    head: tuple[str, ...]  # the words up to the verb's arguments
    general: Options  # the options among those
    arguments: Options  # for `uv run`, without the program's
    doubt: str  # an unknown option that may or may not take a value

    @property
    def options(self) -> Options:
        return Options([*self.general, *self.arguments])


def read_command(tool: str, words: Sequence[str]) -> Reading | None:
    """Give None for another tool, or for a verb that builds nothing."""
    if tool == "build":
        arguments = BUILD.parse(words)
        return Reading("", BUILD, (), Options(), arguments, BUILD.find_doubt(arguments))
    if tool not in _VERBS:
        return None
    leading = PIP if tool == "pip" else UV_PIP
    general, rest = leading.parse_until_operand(words)
    verb, doubt = "".join(rest[:1]), leading.find_doubt(general, has_more=True)
    if tool == "uv" and verb == "pip":
        more, rest = leading.parse_until_operand(rest[1:])
        general, verb = Options([*general, *more]), " ".join(["pip", *rest[:1]])
        doubt = doubt or leading.find_doubt(more, has_more=True)
    grammar = _VERBS[tool].get(verb)
    if grammar is None:
        return None
    arguments = grammar.parse(rest[1:])
    program: tuple[str, ...] = ()
    if verb == "run":
        arguments, program = grammar.parse_until_operand(rest[1:])
    doubt = doubt or grammar.find_doubt(arguments, has_more=bool(program))
    head = tuple(words[: len(words) - len(rest) + 1])
    return Reading(verb, grammar, head, general, arguments, doubt)

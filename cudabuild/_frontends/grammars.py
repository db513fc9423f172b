"""The options of pip, uv and build. Where uv takes pip's spelling too, that one is the name."""

from .options import Grammar

PIP = Grammar(
    with_value="""
        --abi --all-releases --build-constraint --build-option --cache-dir --cert --client-cert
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
    --upgrade-package/-P
"""
_UV_SWITCHES = """
    --force-reinstall/--reinstall --help/-h --no-cache-dir/--no-cache/-n --quiet/-q --upgrade/-U
    --verbose/-v --version/-V
"""
UV_PIP = Grammar(
    with_value=f"""
        {_UV_WITH_VALUE} --editable/-e --no-binary --only-binary --prefix --target/-t
        --build-option --global-option --install-option
    """,
    switches=_UV_SWITCHES,
)
UV_PROJECT = Grammar(
    with_value=f"""
        {_UV_WITH_VALUE} --bounds --branch --marker/-m --optional --out-dir/-o --rev --script --tag
    """,
    switches=_UV_SWITCHES,
)
UV_RUN = Grammar(
    with_value=f"{_UV_WITH_VALUE} --env-file --with/-w --with-editable --with-requirements",
    switches=f"{_UV_SWITCHES} --module/-m --script/-s",
)

BUILD = Grammar(
    with_value="""
        --config-json --config-setting/-C --dependency-constraints-txt --installer --outdir/-o
    """,
    switches="""
        --help/-h --no-isolation/-n --quiet/-q --sdist/-s --skip-dependency-check/-x --verbose/-v
        --version/-V --wheel/-w
    """,
    abbreviates=True,
)

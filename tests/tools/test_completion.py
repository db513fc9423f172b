"""Completion in real shells."""

from support.shell import CUDABUILD


def test_completion(shell):
    script = (
        f'eval "$({CUDABUILD} completion bash)"; COMP_WORDS=(cudabuild --arch '
        f"80 do); COMP_CWORD=3; _cudabuild; echo $COMPREPLY"
    )
    assert shell.run("bash", "-c", script).stdout == "doctor\n"
    assert (
        "--auto-modules"
        in shell.run(
            "fish", "-c", f"{CUDABUILD} completion fish | source; complete -C 'cudabuild --auto'"
        ).stdout
    )
    shell.run("zsh", "-c", f'eval "$({CUDABUILD} completion zsh)"; whence _cudabuild')

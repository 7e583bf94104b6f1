"""Every command's help has an example that the command accepts."""

import shlex

import pytest
from click.testing import CliRunner

from tailrace.cli import COMMANDS, main


@pytest.mark.parametrize("name", COMMANDS)
def test_the_example_is_accepted(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = CliRunner().invoke(main, [name, "--help"]).output.partition("Example:\n")[2].splitlines()[0]
    program, command, *arguments = shlex.split(example)
    assert (program, command) == ("tailrace", name)
    main.get_command(None, name).make_context(name, arguments).close()  # parses, and runs nothing

import pytest
from click.testing import CliRunner

from pgseries import __version__
from pgseries.build import flavors
from pgseries.cli import cli


def help_of(*verb):
    return " ".join(CliRunner().invoke(cli, [*verb, "--help"]).output.split())


@pytest.mark.parametrize("verb", cli.commands)
def test_summary_is_whole(verb):
    summary = " ".join(cli.commands[verb].help.partition("\n\n")[0].split())
    assert summary.endswith(".")
    assert f"{verb} {summary}" in help_of()


@pytest.mark.parametrize("verb", [[], ["build"], ["run"], ["crash"]])
def test_flavors_are_explained(verb):
    for name, flavor in flavors.FLAVORS.items():
        assert f"{name} {flavor.summary}" in help_of(*verb)


def test_version(project):
    assert project.run("--version") == f"pgseries {__version__}, for PostgreSQL 1.0\n"

from tests.cli.conftest import _no_emulator_unless_asked, cli, emulator, project  # noqa: F401

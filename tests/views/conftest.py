from tests.evaluation.conftest import command, files, sets  # noqa: F401

from tests.cli.conftest import in_scratch_folder, svmutil  # noqa: F401 - fixtures

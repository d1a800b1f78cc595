import os
import pkgutil
import shutil
from importlib import import_module
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

from refmodel.cli import refmodel

# Hypothesis draws on the constants of each module that is loaded. With all of them loaded,
# a seeded test has the same examples whichever tests ran before it.
for module in pkgutil.walk_packages(import_module("refmodel").__path__, "refmodel."):
    if not module.name.endswith("__main__"):
        import_module(module.name)

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=50, derandomize=True, **_COMMON)
settings.register_profile(
    "long",
    max_examples=int(os.environ.get("REFMODEL_FUZZ_EXAMPLES", 5000)),
    derandomize=False,
    **_COMMON,
)
settings.load_profile(os.environ.get("REFMODEL_FUZZ", "quick"))


def unavailable(reason):
    """Skip, except in CI, where everything must run."""
    if os.environ.get("REFMODEL_NO_SKIPS"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def _own_cache_folder(tmp_path_factory):
    """Compiled kernels are shared by the workers of one run, and stay out of the user's cache."""
    folder = tmp_path_factory.getbasetemp()
    run = folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder
    os.environ["XDG_CACHE_HOME"] = str(run / "cache")


@pytest.fixture(scope="session")
def data():
    """The folder of real test data: MNIST, models and simulator dumps."""
    folder = os.environ.get("REFMODEL_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        unavailable("REFMODEL_TEST_DATA does not name the test data folder")
    return Path(folder)


@pytest.fixture(scope="session")
def need():
    """`need("iverilog", "make")` skips the test unless these programs are installed."""

    def check(*programs):
        for program in programs:
            if not shutil.which(program):
                unavailable(f"{program} is not installed")

    return check


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0):
        result = CliRunner().invoke(
            refmodel, [*line.split(), *map(str, more)], catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    return run

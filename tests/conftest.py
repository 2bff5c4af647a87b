from dataclasses import asdict

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

import cellnorm as cn
from cellnorm.cli import main
from tests.support import dataset

hypothesis_settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=30,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _restore_settings():
    before = asdict(cn.settings)
    yield
    for name, value in before.items():
        setattr(cn.settings, name, value)


@pytest.fixture
def droplet():
    return dataset("sim_droplet")


@pytest.fixture
def plate():
    return dataset("sim_plate")


@pytest.fixture
def command(capsys):
    """Run the command line in this process; return its status, output and error output."""

    def run(*arguments):
        status = 0
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run

import os
import re
import signal
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import Phase, settings

from widemargin.cli.main import main

ROOT = Path(__file__).parent.parent

os.environ.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".numba_cache"))

# A shell starts background jobs with Ctrl-C ignored, and the tests of Ctrl-C would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, phases=[Phase.generate]
)
settings.load_profile("seeded")


@pytest.fixture
def said(capsys):
    """What a command printed, less the notice that only the first to compile gives."""
    return lambda: re.sub(r"widemargin: Compiling.*\n", "", "".join(capsys.readouterr()))


@pytest.fixture
def run(tmp_path, monkeypatch, said):
    """Run a command in an empty folder, check its exit code, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(command, code=0):
        found, printed = main(command.split()), said()
        assert found == code, printed
        return printed

    return run


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "data"

    return write


@pytest.fixture
def spy(monkeypatch):
    """Watch a function. Each result goes to the list that this returns."""

    def watch(owner, name):
        results, function = [], getattr(owner, name)

        def watched(*arguments, **options):
            results.append(result := function(*arguments, **options))
            return result

        monkeypatch.setattr(owner, name, watched)
        return results

    return watch


@pytest.fixture
def force(monkeypatch):
    """Make estimators fit by this method, whichever `choose_method` would pick."""
    from widemargin.training.fit import fit  # not before Numba's cache is chosen

    def use(method):
        def fit_by_method(dataset, spec, settings, warm_start):
            return fit(dataset, spec, replace(settings, method=method), warm_start)

        monkeypatch.setattr("widemargin.estimators.base.fit", fit_by_method)

    return use

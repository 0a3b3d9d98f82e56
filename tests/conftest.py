import os
import re
import signal
from pathlib import Path

import pytest
from hypothesis import Phase, settings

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

import hashlib
import os
import re
import signal
from pathlib import Path

import pytest
from hypothesis import Phase, settings

ROOT = Path(__file__).parent.parent

# Numba's cache misses an edit to a callee in another file, so key it on all compiled source.
_compiled = (path.read_bytes() for path in sorted((ROOT / "src").rglob("*.py")))
_digest = hashlib.sha256(b"".join(code for code in _compiled if b"jit" in code)).hexdigest()
os.environ.setdefault("NUMBA_CACHE_DIR", str(ROOT / ".numba_cache" / _digest[:16]))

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

"""Libraries that a plain install leaves out."""

from importlib import import_module
from typing import Any


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module.partition('.')[0]}. "
            f"Install it with: pip install 'widemargin[{extra}]'"
        ) from error

"""Libraries that are slow to import, and that matter only if something else has imported them."""

import importlib
import sys
from typing import Any


def if_imported(name: str) -> Any:
    """The module or None. Unlike `sys.modules`, this waits for an import that another thread has begun."""
    return importlib.import_module(name) if sys.modules.get(name) else None

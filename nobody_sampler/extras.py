"""Importing the optional dependencies, with the install command when one is missing."""

from __future__ import annotations

import importlib
from typing import Any

from nobody_sampler.errors import ConfigError


def require(module: str, extra: str) -> Any:
    """Import `module`, which the extra named `extra` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"This needs {module}, which cannot be imported: {error}.",
            place=f"import {module}",
            remedy=f'Install the "{extra}" extra of nobody-sampler: in its clone, pip install ".[{extra}]"',
        ) from error

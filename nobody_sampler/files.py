"""Reading users' files, and finding the presets and grammars that ship with the package."""

from __future__ import annotations

from pathlib import Path

from nobody_sampler.errors import ConfigError
from nobody_sampler.limits import DEFAULT_LIMITS, Limits

_PACKAGE = Path(__file__).parent


def bundled_files(folder: str) -> dict[str, Path]:
    """The files of `presets` or `grammars`, by name without the extension."""
    in_wheel = _PACKAGE / "_bundled"
    root = in_wheel if in_wheel.is_dir() else _PACKAGE.parent  # a checkout keeps them beside the package
    return {path.stem: path for path in sorted((root / folder).iterdir()) if not path.name.startswith(".")}


def read_text(path: Path, limits: Limits = DEFAULT_LIMITS) -> str:
    """Read a UTF-8 file, with or without a byte-order mark, with any line endings."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(limits.max_source_bytes + 1)
    except UnicodeDecodeError:
        raise ConfigError(
            "The file is not UTF-8 text.", place=str(path), remedy="Save it as UTF-8."
        ) from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ConfigError(
            f"The file cannot be read: {reason}.", place=str(path), remedy="Check the path."
        ) from None
    limits.check_size(text, str(path))
    return text

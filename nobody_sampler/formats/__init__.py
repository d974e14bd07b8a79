"""Other programs' sampler settings, in and out."""

from nobody_sampler.formats.exporting import export_settings
from nobody_sampler.formats.importing import import_settings
from nobody_sampler.formats.reader import Imported

__all__ = ["Imported", "export_settings", "import_settings"]

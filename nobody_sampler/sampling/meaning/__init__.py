"""Keep what the model meant where the mask refuses its best token, or say that it is lost.

Under `maximum: 90` a mask turns the model's `365` into `36`, and under `format: date` its `"14 March 2025"`
into `"1430-03-14"`. A run lets the model go on freely to the end of such a value. The date has another
spelling, which is written; the number has none, and is reported as overruled.

    reading      where the wanted value ends in the model's free text
    respelling   the table of its other spellings
    values       which value a refusal concerns, and whether the written one says the same
    writing      turning a spelling into tokens that the constraint allows
    looking      the look aside, as a reviser of a run
    findings     `overruled` and `confidence`, from a sequence's moments
"""

from nobody_sampler.sampling.meaning.findings import Overruled, confidence_at, has_values, overruled_at
from nobody_sampler.sampling.meaning.looking import LookAside

__all__ = ["LookAside", "Overruled", "confidence_at", "has_values", "overruled_at"]

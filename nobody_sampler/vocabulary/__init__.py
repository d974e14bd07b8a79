"""What each token id spells, in bytes."""

from nobody_sampler.vocabulary.vocabulary import Vocabulary, checked_ids, derived

__all__ = ["Vocabulary", "checked_ids", "derived"]

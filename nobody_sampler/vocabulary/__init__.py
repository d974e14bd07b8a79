"""What each token id spells, in bytes."""

from nobody_sampler.vocabulary.vocabulary import Vocabulary

__all__ = ["Vocabulary"]

"""What is dropped first, what is shared, and that neither changes a result."""

import gc
import random
import tracemalloc

import numpy as np
import pytest

from benchmarks.walks import straddling_vocabulary
from nobody_sampler import ConstraintError, JsonSchema, Limits, Vocabulary, build_sampler
from nobody_sampler.caches import Cache, Ceiling, LatestTable, Table
from tests.constraints.json_schema.random_schemas import random_schema
from tests.masking.test_budget import least_budget


def test_an_entry_that_is_in_use_outlives_a_flood_of_others():
    cache = Cache()
    table, ceiling = Table(cache, 100), Ceiling(10_000, cache)
    table.put("hot", 1)
    table.put("cold", 1)
    for key in range(1000):
        table.put(key, 1)
        ceiling.enforce()
        assert table["hot"] == 1
        assert cache.size + cache.older_size <= 10_000
    assert table["cold"] is None


def test_the_constraint_that_was_used_least_lately_goes_first():
    parent = Cache()
    caches = [Cache(parent) for _ in range(4)]
    tables = [Table(cache, 2000) for cache in caches]
    for table in tables:
        table.put("key", 1)
    caches[0].touch()
    Ceiling(10_000, parent).enforce()
    assert [len(table) for table in tables] == [1, 0, 0, 1]


def test_an_equal_constraint_gets_the_same_masks_even_after_the_first_is_gone():
    vocabulary = straddling_vocabulary()

    def mask():
        matcher = JsonSchema({"const": {"shared": 1}}).compile(vocabulary).matcher()
        matcher.accept(256)
        return matcher.mask()

    gc.collect()
    first = mask()
    gc.collect()
    assert mask() is first


def test_ever_new_stop_ids_take_no_more_memory():
    vocabulary = Vocabulary(
        [*(bytes([byte]) for byte in range(256)), *(b"w%d" % n for n in range(1000))], [256]
    )
    compiled = JsonSchema({"type": "object"}).compile(vocabulary)
    tracemalloc.start()
    for stop in range(257, 1256):
        compiled.matcher([stop]).allowed_ids()
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert size < 3_000_000


def outcome(schema, cache_bytes):
    vocabulary = straddling_vocabulary(limits=Limits(max_cache_bytes=cache_bytes))
    constraint, rng = JsonSchema(schema, after="</t>"), np.random.default_rng(0)
    least = least_budget(constraint.compile(vocabulary))
    texts = []
    for spare in (0, 12):
        chain = (
            build_sampler()
            .constrain(constraint)
            .may_shorten()
            .max_tokens(least + spare)
            .greedy()
            .compile(vocabulary)
        )
        while chain.finish_reason is None:
            chain.sample(rng.normal(size=len(vocabulary)))
        texts.append(chain.text)
    return least, texts


NESTED_UNIQUE = {
    "uniqueItems": True,
    "minItems": 3,
    "items": {"type": "array", "items": {"type": "null"}, "minItems": 1},
}


@pytest.mark.parametrize("seed", range(12))
def test_the_size_of_the_caches_changes_no_budget_and_no_text(seed):
    rng = random.Random(seed)
    schema = random_schema(rng) if seed else {"type": "array", **NESTED_UNIQUE}
    try:
        JsonSchema(schema)
    except ConstraintError:
        schema = {"anyOf": [schema, {"type": "array", "minItems": 2}]}
    assert outcome(schema, 60_000) == outcome(schema, 300_000) == outcome(schema, 2**28)


def test_a_table_of_the_latest_entries_is_charged_for_those_alone():
    cache = Cache()
    table = LatestTable(cache, entry_bytes=100, item_bytes=1, most=3)
    for key in [*range(50), 47]:
        table.put(key, str(key), items=key)
    assert list(table) == [48, 49, 47]
    assert cache.size == 300 + 47 + 48 + 49

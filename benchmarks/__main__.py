"""`make bench`: the speed tables of docs/performance.md, and the chart in the README."""

import argparse

from benchmarks import (
    chains,
    chart,
    drafts,
    extract_many,
    grammar_masks,
    masks,
    picks,
    real_grammars,
    scaling,
    tool_masks,
)
from benchmarks.corpus import add_data_option
from benchmarks.engines import Glrmask, Xgrammar
from benchmarks.llama3 import large_encoding


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    data = parser.parse_args().data
    json_ratios = masks.run(data, every=3)
    masks.run(data, every=10, encoding=large_encoding())
    masks.run(data, every=10, kind="bounded_json")
    masks.run(data, every=60, peer=Xgrammar)
    masks.run(data, every=60, peer=Glrmask)
    grammar_ratios = real_grammars.run(data) | grammar_masks.run()
    picks.run(data)
    tool_ratios = tool_masks.run(data)
    scaling.long_unique_enum()
    print()
    chain_ratios = chains.run()
    panels = {
        "JSON Schema masks, against llguidance (128,256 tokens)": json_ratios,
        "Grammar masks, against llguidance": grammar_ratios,
        "Masks for 100 tools, against xgrammar": tool_ratios,
    }
    for title, logits in (("128,256 synthetic", "Zipf, 128,256"), ("SmolLM2's 49,152", "SmolLM2, 49,152")):
        ratios = {name: by_logits[logits] for name, by_logits in chain_ratios.items() if logits in by_logits}
        panels[f"Chains, against llama.cpp ({title} logits)"] = ratios
    chart.draw(panels)
    drafts.run(data)
    extract_many.run()


main()

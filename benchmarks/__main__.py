"""`make bench`: the speed tables of docs/performance.md, and the chart in the README."""

import argparse

from benchmarks import chains, chart, grammar_masks, masks
from benchmarks.corpus import add_data_option
from benchmarks.engines import Xgrammar
from benchmarks.llama3 import large_encoding


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    data = parser.parse_args().data
    json_ratios = masks.run(data)
    masks.run(data, every=5, encoding=large_encoding())
    masks.run(data, every=60, peer=Xgrammar)
    grammar_ratios = grammar_masks.run()
    print()
    chain_ratios = chains.run()
    means = {
        row: ratio for row, ratio in grammar_ratios.items() if row.endswith(": mean") and "first" not in row
    }
    panels = {"Masks, against llguidance (128,256 tokens)": json_ratios | means}
    for title, logits in (("128,256 synthetic", "Zipf, 128,256"), ("SmolLM2's 49,152", "SmolLM2, 49,152")):
        ratios = {name: by_logits[logits] for name, by_logits in chain_ratios.items() if logits in by_logits}
        panels[f"Chains, against llama.cpp ({title} logits)"] = ratios
    chart.draw(panels)


main()

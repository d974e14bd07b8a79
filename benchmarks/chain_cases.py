"""The chains that the benchmarks time. They stand apart so that a benchmark without peers imports none."""

from nobody_sampler import build_sampler

TOP_K_CHAIN = "top-k 40, top-p 0.95, min-p 0.05, temperature 0.8"
CHAINS = {  # with the most that ours ÷ llama.cpp's should be
    TOP_K_CHAIN: (build_sampler().top_k(40).top_p(0.95).min_p(0.05).temperature(0.8).dist(), 1.0),
    "greedy": (build_sampler().greedy(), 0.3),
    "min-p 0.05": (build_sampler().min_p(0.05).dist(), 0.4),
    "top-p 0.95": (build_sampler().top_p(0.95).dist(), 0.25),
    "temperature 0.8": (build_sampler().temperature(0.8).dist(), 0.25),
    "mirostat 2": (build_sampler().mirostat_v2(), 0.1),
}

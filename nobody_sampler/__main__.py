"""`python -m nobody_sampler` is the `nobody-sampler` command."""

from nobody_sampler.cli import main

main()

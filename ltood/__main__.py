"""`python -m ltood`, which is what torchrun starts."""

from ltood.cli.app import main

main()

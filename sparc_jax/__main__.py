"""`python -m sparc_jax` is the `sparc` command."""

from sparc_jax.cli import main

main()

"""`python -m feedline` is the `feedline` command."""

from feedline.cli.main import main

main()

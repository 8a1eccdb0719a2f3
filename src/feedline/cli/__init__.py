"""The `feedline` command. Each file imports its work only when run, to keep `--help` quick."""

"""The subcommands. Their docstrings and option help are also the reference in the manual."""

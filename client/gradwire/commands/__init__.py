"""The longer subcommands of `gradwire`."""

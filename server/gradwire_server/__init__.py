"""The gradwire server. Run it as `gradwire-server`."""

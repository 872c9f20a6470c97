"""The `gradwire.v1` protocol. `make generate` generates the modules from the .proto files."""

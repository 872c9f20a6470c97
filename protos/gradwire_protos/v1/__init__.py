"""The `gradwire.v1` protocol. `make stubs` generates the modules from the .proto files."""

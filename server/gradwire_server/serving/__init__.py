"""The gRPC face of the server: ports, access, streams, calls, metrics and logs."""

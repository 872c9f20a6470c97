"""The real server, except that it ends each connection after a third of a second instead of half an hour."""

from gradwire_server import cli

if __name__ == "__main__":
    from gradwire_server.serving import listeners

    listeners._OPTIONS = tuple({**dict(listeners._OPTIONS), "grpc.max_connection_age_ms": 300}.items())
    cli.main()

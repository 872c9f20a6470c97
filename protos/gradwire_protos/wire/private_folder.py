"""The files in the folder that a client and its private server share, where there are no Unix sockets."""

# One self-signed certificate and its key, with which both sides prove themselves.
CERTIFICATE = "certificate.pem"
KEY = "key.pem"
# The loopback port, which is another after each start.
PORT = "port"

HOST = "127.0.0.1"

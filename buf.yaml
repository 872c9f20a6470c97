version: v2
modules:
  - path: protos
lint:
  use:
    - STANDARD
  except:
    # The folder is the Python package, and the name `gradwire` belongs to the client.
    - PACKAGE_DIRECTORY_MATCH
    # Ops of one signature share a request message, and all share one reply.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_REQUEST_STANDARD_NAME
    - RPC_RESPONSE_STANDARD_NAME

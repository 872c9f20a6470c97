# One server on one GPU, with tokens and TLS. docs/deploy.md says how to make the files in secrets/.
name: gradwire

services:
  server:
    image: gradwire:cuda
    pull_policy: build
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      GRADWIRE_SERVER_TOKEN_FILE: /run/secrets/tokens
      GRADWIRE_SERVER_TLS_CERT: /run/secrets/tls.crt
      GRADWIRE_SERVER_TLS_KEY: /run/secrets/tls.key
    secrets: [tokens, tls.crt, tls.key]
    ports: ["50051:50051"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["0"], capabilities: [gpu]}
    read_only: true
    # Triton loads the launchers that it builds from here.
    tmpfs: ["/tmp:exec"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # As PID 1, the server would miss a signal that came while torch was loading.
    init: true
    # The server exits when its GPU fails, because only a new process can use it again.
    restart: unless-stopped
    # Calls under way get 600 s.
    stop_grace_period: 610s

secrets:
  tokens: {file: secrets/tokens}
  tls.crt: {file: secrets/tls.crt}
  tls.key: {file: secrets/tls.key}

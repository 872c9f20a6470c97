# One replica on each of two GPUs, behind nginx. For a third, add a service here and a line in nginx.conf.
name: gradwire

x-confined: &confined
  read_only: true
  # Triton loads the launchers that it builds from here.
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  init: true
  restart: unless-stopped
  # Calls under way get 600 s.
  stop_grace_period: 610s

x-replica: &replica
  <<: *confined
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    GRADWIRE_SERVER_TOKEN_FILE: /run/secrets/tokens
  secrets: [tokens]
  # A server keeps tensors in up to 60% of the memory that it sees, so replicas must each see only their share.
  mem_limit: ${REPLICA_MEMORY:-32g}

services:
  replica-0:
    <<: *replica
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["0"], capabilities: [gpu]}

  replica-1:
    <<: *replica
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["1"], capabilities: [gpu]}

  nginx:
    <<: *confined
    image: nginx:stable
    user: "10001:10001"
    volumes: ["./nginx.conf:/etc/nginx/nginx.conf:ro"]
    secrets: [tls.crt, tls.key]
    ports: ["50051:50051"]
    # nginx looks the replicas' names up only when it starts.
    depends_on:
      replica-0: {condition: service_healthy, restart: true}
      replica-1: {condition: service_healthy, restart: true}

secrets:
  tokens: {file: secrets/tokens}
  tls.crt: {file: secrets/tls.crt}
  tls.key: {file: secrets/tls.key}

# Three nodes on one machine, with their APIs on loopback. docs/deployment.md says how to make
# the image and the files in ../secrets.
name: quorate

x-environment: &environment
  QUORATE_PEERS: n1=n1.peers.internal:7500,n2=n2.peers.internal:7500,n3=n3.peers.internal:7500
  QUORATE_POLICY: /etc/quorate/policy.toml
  QUORATE_CLUSTER_SECRET_FILE: /run/secrets/cluster-secret
  QUORATE_CHECK_TOKEN_FILE: /run/secrets/check-token
  QUORATE_ADMIN_TOKEN_FILE: /run/secrets/admin-token
  # For the health check, and for `docker compose exec n1 quorate ...`.
  QUORATE_TOKEN_FILE: /run/secrets/admin-token

x-node: &node
  image: ${QUORATE_IMAGE:-quorate}
  restart: unless-stopped
  stop_grace_period: 15s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [cluster-secret, check-token, admin-token]
  configs:
    - source: policy
      target: /etc/quorate/policy.toml
  healthcheck:
    test: [CMD, quorate, status]
    interval: 3s
    timeout: 5s
    start_period: 5m
  logging:
    driver: local

services:
  n1:
    <<: *node
    environment:
      <<: *environment
      QUORATE_NODE: n1
    ports: ["127.0.0.1:${QUORATE_N1_PORT:-7400}:7400"]
    volumes: ["n1:/data"]
    networks:
      api:
      peers:
        aliases: [n1.peers.internal]

  n2:
    <<: *node
    environment:
      <<: *environment
      QUORATE_NODE: n2
    ports: ["127.0.0.1:${QUORATE_N2_PORT:-7401}:7400"]
    volumes: ["n2:/data"]
    networks:
      api:
      peers:
        aliases: [n2.peers.internal]

  n3:
    <<: *node
    environment:
      <<: *environment
      QUORATE_NODE: n3
    ports: ["127.0.0.1:${QUORATE_N3_PORT:-7402}:7400"]
    volumes: ["n3:/data"]
    networks:
      api:
      peers:
        aliases: [n3.peers.internal]

networks:
  # Applications join this one, and call http://n1:7400 and so on.
  api:
  peers:
    internal: true

volumes:
  n1:
  n2:
  n3:

configs:
  policy:
    file: ${QUORATE_POLICY:-../policies/dev.toml}

secrets:
  cluster-secret:
    file: ../secrets/cluster-secret
  check-token:
    file: ../secrets/check-token
  admin-token:
    file: ../secrets/admin-token

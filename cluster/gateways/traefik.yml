# Traefik in front of an application, with limits from three Quorate nodes.
# Written for cluster/policies/seats.toml; docs/gateways.md explains the rest.
# Copy it to /etc/traefik/traefik.yml, and change what is marked CHANGE:
#   1. the addresses of the nodes, the application and the listener
#   2. the token
#   3. the stand-in for your authentication
#   4. the header names, if your policy has other [keys] or [responses]
#
# Traefik gives an admission's limit headers to the application, never to the client. It sends no
# size, so a size limit cannot be used through it.

global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  web:
    address: 127.0.0.1:8080 # CHANGE 1
    http:
      # %2F is a part of a name to most routers, and Quorate charges for either reading. Traefik
      # resolves dot segments and // itself.
      encodedCharacters:
        allowEncodedSlash: true
        allowEncodedBackSlash: false
  # forwardAuth takes one address. This one spreads its calls over the nodes; keep it on loopback.
  quorate:
    address: 127.0.0.1:8081
    forwardedHeaders:
      trustedIPs: [127.0.0.1/32]
      # Or 127.0.0.1 is added to X-Forwarded-For, and Quorate may take it for every client.
      notAppendXForwardedFor: true

# This file is its own dynamic configuration: Traefik reads `http` from it in a second pass.
providers:
  file:
    filename: /etc/traefik/traefik.yml

http:
  routers:
    # CHANGE 3. These two routers and their middlewares stand in for your authentication, which
    # goes between `strip` and `limits`.
    ann:
      entryPoints: [web]
      rule: Header(`Authorization`, `Bearer demo-ann`)
      middlewares: [strip, as-ann, limits]
      service: application
    bob:
      entryPoints: [web]
      rule: Header(`Authorization`, `Bearer demo-bob`)
      middlewares: [strip, as-bob, limits]
      service: application
    # An unknown caller has no keys, and is refused wherever a limit needs one.
    anonymous:
      entryPoints: [web]
      rule: PathPrefix(`/`)
      priority: 1
      middlewares: [strip, limits]
      service: application

    # Never add `retry` here. It charges a dropped call again, and can turn a refusal into a 200.
    quorate:
      entryPoints: [quorate]
      rule: Path(`/v1/auth`)
      middlewares: [unanswered]
      service: quorate

  middlewares:
    as-ann: # CHANGE 3
      headers:
        customRequestHeaders: { X-Account-Id: acme, X-Actor-Id: ann, X-Api-Key: key_1 }
    as-bob:
      headers:
        customRequestHeaders: { X-Account-Id: globex, X-Actor-Id: bob, X-Api-Key: key_2 }

    # An empty value removes what the client sent.
    strip:
      headers:
        customRequestHeaders: { X-Account-Id: "", X-Actor-Id: "", X-Api-Key: "" } # CHANGE 4
        # For browsers on another origin, remove each "#cors ".
        #cors customResponseHeaders:
        #cors   Access-Control-Allow-Origin: https://app.example.com
        #cors   Access-Control-Expose-Headers: "*"

    limits:
      chain:
        middlewares: [token, ask]
    token:
      headers:
        customRequestHeaders:
          Quorate-Token: replace-with-the-check-token # CHANGE 2
    ask:
      forwardAuth:
        address: http://127.0.0.1:8081/v1/auth
        trustForwardHeader: false
        maxResponseBodySize: 1048576
        # CHANGE 4. Quorate sees these and Traefik's own X-Forwarded-*, and nothing else.
        authRequestHeaders:
          [Quorate-Token, X-Account-Id, X-Actor-Id, X-Api-Key, X-HTTP-Method-Override, X-HTTP-Method, X-Method-Override]
        # CHANGE 4. Headers that match are taken off the request, the token among them. Then those
        # of Quorate's answer are put on it.
        authResponseHeadersRegex: (?i)^(quorate|ratelimit|tascha)-

    # A call that got no answer becomes a 503 with no body.
    unanswered:
      errors:
        status: ["500", "502", "504"]
        statusRewrites: { "500": 503, "502": 503, "504": 503 }
        service: noop@internal

  services:
    application:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:9000 # CHANGE 1
    quorate:
      loadBalancer:
        # CHANGE 1. Keep h2c: over HTTP/1.1 a dropped call is sent and charged again.
        servers:
          - url: h2c://127.0.0.1:7400
          - url: h2c://127.0.0.1:7401
          - url: h2c://127.0.0.1:7402
        serversTransport: quorate
        # A dead node's share of the requests gets a 503 until the next check.
        healthCheck:
          path: /readyz
          interval: 1s
          timeout: 900ms

  serversTransports:
    quorate:
      forwardingTimeouts:
        dialTimeout: 1s
        # h2c ignores responseHeaderTimeout, so pings find a node that has fallen silent.
        readIdleTimeout: 1s
        pingTimeout: 2s

# Envoy in front of an application, with limits from three Quorate nodes, by ext_authz over gRPC.
# Written for cluster/policies/seats.toml; docs/gateways.md explains the rest.
# Run it with `envoy -c FILE`, and change what is marked CHANGE:
#   1. the addresses of the nodes, the application and the listener
#   2. the token
#   3. the stand-in for your authentication
#   4. the header names, if your policy has other [keys]
#
# This is the way to choose with Envoy, unless you already have rate limit descriptors.

static_resources:
  listeners:
    - name: web
      address:
        socket_address: { address: 127.0.0.1, port_value: 8080 } # CHANGE 1
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: web
                # Without this, Envoy believes the client's X-Forwarded-For.
                use_remote_address: true
                # The application must route the path that Quorate charged for.
                normalize_path: true
                merge_slashes: true
                # %2F is a part of a name to most routers. Quorate charges for either reading.
                path_with_escaped_slashes_action: KEEP_UNCHANGED

                route_config:
                  virtual_hosts:
                    - name: application
                      domains: ["*"]
                      routes:
                        - match: { prefix: / }
                          route: { cluster: application }
                      # For browsers on another origin, remove each "#cors ".
                      #cors response_headers_to_add:
                      #cors   - header: { key: Access-Control-Allow-Origin, value: "https://app.example.com" }
                      #cors     append_action: OVERWRITE_IF_EXISTS_OR_ADD
                      #cors   - header: { key: Access-Control-Expose-Headers, value: "*" }

                http_filters:
                  - name: strip
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations:
                          - remove: x-account-id # CHANGE 4
                          - remove: x-actor-id
                          - remove: x-api-key
                          - remove: quorate-reservation
                          - remove: quorate-token

                  # CHANGE 3. A stand-in for your authentication, such as jwt_authn with claim_to_headers.
                  # An unknown caller has no keys, and is refused wherever a limit needs one.
                  - name: authenticate
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                      default_source_code:
                        inline_string: |
                          local callers = {
                            ["Bearer demo-ann"] = { ["x-account-id"] = "acme", ["x-actor-id"] = "ann", ["x-api-key"] = "key_1" },
                            ["Bearer demo-bob"] = { ["x-account-id"] = "globex", ["x-actor-id"] = "bob", ["x-api-key"] = "key_2" },
                          }
                          function envoy_on_request(request)
                            for name, value in pairs(callers[request:headers():get("authorization")] or {}) do
                              request:headers():replace(name, value)
                            end
                          end

                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      failure_mode_allow: false
                      status_on_error: { code: ServiceUnavailable }
                      # Or a repeated key header is joined with a comma, and counts as a new key.
                      encode_raw_headers: true
                      # CHANGE 4. Quorate sees these headers of the request, and no others.
                      allowed_headers:
                        patterns:
                          - exact: x-account-id
                          - exact: x-actor-id
                          - exact: x-api-key
                          - exact: x-http-method-override
                          - exact: x-http-method
                          - exact: x-method-override
                          - exact: content-length
                          - exact: x-forwarded-for
                      grpc_service:
                        envoy_grpc:
                          cluster_name: quorate
                        # Another node is tried only if the call never left. Under envoy_grpc, this has no effect.
                        retry_policy:
                          retry_on: connect-failure
                          num_retries: 2
                        initial_metadata:
                          - { key: quorate-token, value: replace-with-the-check-token } # CHANGE 2
                        # A node answers within 2 s. Add the longest `wait` of an operation with routes.
                        timeout: 3s

                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

                local_reply_config:
                  mappers:
                    # No node answered.
                    - filter:
                        extension_filter:
                          name: envoy.access_loggers.extension_filters.cel
                          typed_config:
                            "@type": type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                            expression: response.code_details == "ext_authz_error"
                      body:
                        inline_string: '{"error":{"code":"limiter_unavailable","message":"the rate limiter did not answer"}}'
                      body_format_override:
                        text_format_source: { inline_string: "%LOCAL_REPLY_BODY%" }
                        content_type: application/json
                      headers_to_add:
                        - header: { key: Retry-After, value: "1" }

  clusters:
    - name: application
      load_assignment:
        cluster_name: application
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 9000 } } } # CHANGE 1

    - name: quorate
      connect_timeout: 1s
      load_assignment:
        cluster_name: quorate
        endpoints:
          # CHANGE 1. Each node's --envoy-listen. For host names, give the cluster `type: STRICT_DNS`.
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 7600 } } }
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 7601 } } }
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 7602 } } }
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }
      health_checks:
        - grpc_health_check: {}
          interval: 1s
          no_traffic_interval: 1s
          timeout: 1s
          unhealthy_threshold: 1
          healthy_threshold: 1
      # By default, Envoy ignores the checks once half of the nodes fail them.
      common_lb_config:
        healthy_panic_threshold: { value: 0 }

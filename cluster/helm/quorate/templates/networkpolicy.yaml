{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "quorate.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "quorate.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: api
        {{- if .Values.envoy.enabled }}
        - port: grpc
        {{- end }}
    - ports:
        - port: peer
      from:
        - podSelector:
            matchLabels:
              {{- include "quorate.labels" . | nindent 14 }}
{{- end }}

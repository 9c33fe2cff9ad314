{{- if .Values.serviceMonitor.enabled }}
{{- $name := include "quorate.name" . }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "quorate.metadata" . | nindent 2 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "quorate.labels" . | nindent 6 }}
  endpoints:
    - port: api
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- with .Values.tls.existingSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ $name }}
        ca:
          secret:
            name: {{ quote . }}
            key: ca.crt
      {{- end }}
      # The alerts take each job whose name starts with `quorate` for one cluster.
      relabelings:
        - action: replace
          targetLabel: job
          replacement: quorate/{{ .Release.Namespace }}/{{ $name }}
{{- end }}

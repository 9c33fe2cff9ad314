apiVersion: v1
kind: Service
metadata:
  {{- include "quorate.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "quorate.labels" . | nindent 4 }}
  ports:
    - name: api
      port: 7400
      targetPort: api
    {{- if .Values.envoy.enabled }}
    - name: grpc
      port: 7600
      targetPort: grpc
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "quorate.name" . }}-peers
  labels:
    {{- include "quorate.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # No pod is ready until it has found the others by these names.
  publishNotReadyAddresses: true
  selector:
    {{- include "quorate.labels" . | nindent 4 }}
  ports:
    - name: peer
      port: 7500
      targetPort: peer

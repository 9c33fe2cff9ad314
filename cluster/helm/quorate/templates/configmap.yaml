{{- if .Values.firstPolicy }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "quorate.metadata" . | nindent 2 }}
# As bytes, so that the node reads the file as it was saved, in any encoding.
binaryData:
  policy.toml: {{ .Values.firstPolicy | b64enc | quote }}
{{- end }}

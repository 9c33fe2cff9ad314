{{/* The release `quorate` gets the names of cluster/kubernetes/quorate.yaml. */}}
{{- define "quorate.name" -}}
{{- $release := .Release.Name -}}
{{- $name := .Values.fullnameOverride | default (contains "quorate" $release | ternary $release (printf "%s-quorate" $release)) -}}
{{- /* A pod's revision label is the name and 11 more characters, and holds 63. */ -}}
{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,50}[a-z0-9])?$" $name) -}}
{{- fail (printf "%q cannot name the objects: set fullnameOverride to at most 52 of a-z, 0-9 and -, with a letter first" $name) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{/*
Also the selector, which Kubernetes never lets change: a second label would stop the upgrade of a
running cluster. It holds the full name, so that releases can share a namespace.
*/}}
{{- define "quorate.labels" -}}
app.kubernetes.io/name: {{ include "quorate.name" . }}
{{- end }}

{{- define "quorate.metadata" -}}
name: {{ include "quorate.name" . }}
labels:
  {{- include "quorate.labels" . | nindent 2 }}
{{- end }}

{{- define "quorate.peers" -}}
{{- $name := include "quorate.name" . -}}
{{- range $index := until (int .Values.replicas) -}}
{{- if $index }},{{ end }}{{ $name }}-{{ $index }}={{ $name }}-{{ $index }}.{{ $name }}-peers:7500
{{- end -}}
{{- end }}

{{- define "quorate.probe" -}}
port: api
{{- if .Values.tls.existingSecret }}
scheme: HTTPS
{{- end }}
{{- end }}

{{- $name := include "quorate.name" . }}
{{- $running := dig "spec" "replicas" 0 (lookup "apps/v1" "StatefulSet" .Release.Namespace $name) | int }}
{{- if and (le (mul 2 .Values.replicas) $running) (gt (sub $running .Values.replicas) 1) }}
{{- fail (printf "replicas: %d of the %d that run are no quorum. Remove one member with `quorate member remove`, lower replicas by one, and repeat" (int .Values.replicas) $running) }}
{{- end }}
{{- if and .Values.envoy.clientCaSecret (not (and .Values.envoy.enabled .Values.tls.existingSecret)) }}
{{- fail "envoy.clientCaSecret needs envoy.enabled and tls.existingSecret" }}
{{- end }}
{{- if regexMatch ":[^/]*$" .Values.image.repository }}
{{- fail (printf "image.repository: %q has a tag, and the chart adds one. Give the tag as image.tag" .Values.image.repository) }}
{{- end }}
{{- if regexMatch "^[^=\n]+$" .Values.firstPolicy }}
{{- fail "firstPolicy takes a policy's text, and this looks like a file's name. Use --set-file firstPolicy=FILE" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "quorate.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  serviceName: {{ $name }}-peers
  # No pod is ready alone, so all must start together: in a new cluster, and after a full restart.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
    # When this is stated, a pod that you delete during an update comes back updated.
    rollingUpdate:
      partition: 0
  minReadySeconds: {{ int .Values.minReadySeconds }}
  selector:
    matchLabels:
      {{- include "quorate.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "quorate.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      # The Services would set QUORATE_PORT and the like, which Quorate reads as flags.
      enableServiceLinks: false
      # A pod stops in seconds, unless the quorum needs it: see preStop.
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        podAntiAffinity:
          {{- $spread := list "topology.kubernetes.io/zone" }}
          {{- if eq .Values.antiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "quorate.labels" . | nindent 18 }}
          {{- else }}
          {{- $spread = append $spread "kubernetes.io/hostname" }}
          {{- end }}
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range $spread }}
            - weight: 100
              podAffinityTerm:
                topologyKey: {{ . }}
                labelSelector:
                  matchLabels:
                    {{- include "quorate.labels" $ | nindent 20 }}
            {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: quorate
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            - name: QUORATE_NODE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: QUORATE_PEERS
              value: {{ include "quorate.peers" . }}
            - name: QUORATE_POLICY
              value: /etc/quorate/policy/policy.toml
            - name: QUORATE_CLUSTER_SECRET_FILE
              value: /etc/quorate/secrets/cluster-secret
            - name: QUORATE_CHECK_TOKEN_FILE
              value: /etc/quorate/secrets/check-token
            - name: QUORATE_ADMIN_TOKEN_FILE
              value: /etc/quorate/secrets/admin-token
            # For preStop, and for `kubectl exec {{ $name }}-0 -- quorate ...`.
            - name: QUORATE_TOKEN_FILE
              value: /etc/quorate/secrets/admin-token
            {{- if .Values.webhooks }}
            - name: QUORATE_WEBHOOK_SECRET_FILE
              value: /etc/quorate/secrets/webhook-secret
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - name: QUORATE_CERTS
              value: /etc/quorate/certs
            {{- end }}
            {{- if .Values.envoy.enabled }}
            - name: QUORATE_ENVOY_LISTEN
              value: 0.0.0.0:7600
            {{- end }}
            {{- if .Values.envoy.clientCaSecret }}
            - name: QUORATE_ENVOY_CLIENT_CA
              value: /etc/quorate/envoy/ca.crt
            {{- end }}
            {{- $extra := list }}
            {{- range .Values.extraEnv }}{{ $extra = append $extra .name }}{{ end }}
            {{- if not (has "QUORATE_LOG_FORMAT" $extra) }}
            - name: QUORATE_LOG_FORMAT
              value: json
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: api
              containerPort: 7400
            - name: peer
              containerPort: 7500
            {{- if .Values.envoy.enabled }}
            - name: grpc
              containerPort: 7600
            {{- end }}
          # A node loads its whole ledger before it answers. This allows it 10 minutes.
          startupProbe:
            httpGet:
              path: /healthz
              {{- include "quorate.probe" . | nindent 14 }}
            periodSeconds: 2
            failureThreshold: 300
            terminationGracePeriodSeconds: 30
          # Never /readyz: a restart does not bring a quorum back.
          livenessProbe:
            httpGet:
              path: /healthz
              {{- include "quorate.probe" . | nindent 14 }}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
            terminationGracePeriodSeconds: 30
          readinessProbe:
            httpGet:
              path: /readyz
              {{- include "quorate.probe" . | nindent 14 }}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          lifecycle:
            # An update stops a ready pod even while another is down, so this waits until the others
            # have a quorum. In the delay, the Service stops sending requests here.
            preStop:
              exec:
                command: [quorate, pre-stop, --delay=5s]
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # Whole volumes: a file that is mounted by subPath never changes, so it could not be rotated.
          volumeMounts:
            - name: data
              mountPath: /data
            - name: policy
              mountPath: /etc/quorate/policy
              readOnly: true
            - name: secrets
              mountPath: /etc/quorate/secrets
              readOnly: true
            {{- if .Values.tls.existingSecret }}
            - name: certs
              mountPath: /etc/quorate/certs
              readOnly: true
            {{- end }}
            {{- if .Values.envoy.clientCaSecret }}
            - name: envoy
              mountPath: /etc/quorate/envoy
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: policy
          configMap:
            name: {{ $name }}
        - name: secrets
          secret:
            secretName: {{ .Values.existingSecret | default $name | quote }}
            defaultMode: 0440
        {{- with .Values.tls.existingSecret }}
        - name: certs
          secret:
            secretName: {{ quote . }}
            defaultMode: 0440
            # Never the authority's key, should the Secret have it.
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
        {{- end }}
        {{- with .Values.envoy.clientCaSecret }}
        - name: envoy
          secret:
            secretName: {{ quote . }}
            defaultMode: 0440
            items:
              - {key: ca.crt, path: ca.crt}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}

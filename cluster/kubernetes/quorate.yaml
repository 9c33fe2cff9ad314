---
# Source: quorate/templates/networkpolicy.yaml
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: quorate
  labels:
    app.kubernetes.io/name: quorate
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: quorate
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: api
    - ports:
        - port: peer
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: quorate

---
# Source: quorate/templates/poddisruptionbudget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quorate
  labels:
    app.kubernetes.io/name: quorate
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: quorate

---
# Source: quorate/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: quorate
  labels:
    app.kubernetes.io/name: quorate
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: quorate
  ports:
    - name: api
      port: 7400
      targetPort: api
---
# Source: quorate/templates/services.yaml
apiVersion: v1
kind: Service
metadata:
  name: quorate-peers
  labels:
    app.kubernetes.io/name: quorate
spec:
  clusterIP: None
  # No pod is ready until it has found the others by these names.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: quorate
  ports:
    - name: peer
      port: 7500
      targetPort: peer

---
# Source: quorate/templates/statefulset.yaml
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: quorate
  labels:
    app.kubernetes.io/name: quorate
spec:
  replicas: 3
  serviceName: quorate-peers
  # No pod is ready alone, so all must start together: in a new cluster, and after a full restart.
  podManagementPolicy: Parallel
  updateStrategy:
    type: RollingUpdate
    # When this is stated, a pod that you delete during an update comes back updated.
    rollingUpdate:
      partition: 0
  minReadySeconds: 10
  selector:
    matchLabels:
      app.kubernetes.io/name: quorate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: quorate
    spec:
      automountServiceAccountToken: false
      # The Services would set QUORATE_PORT and the like, which Quorate reads as flags.
      enableServiceLinks: false
      # A pod stops in seconds, unless the quorum needs it: see preStop.
      terminationGracePeriodSeconds: 86400
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: quorate
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: quorate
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
          image: "quorate:0.2.0"
          imagePullPolicy: IfNotPresent
          env:
            - name: QUORATE_NODE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: QUORATE_PEERS
              value: quorate-0=quorate-0.quorate-peers:7500,quorate-1=quorate-1.quorate-peers:7500,quorate-2=quorate-2.quorate-peers:7500
            - name: QUORATE_POLICY
              value: /etc/quorate/policy/policy.toml
            - name: QUORATE_CLUSTER_SECRET_FILE
              value: /etc/quorate/secrets/cluster-secret
            - name: QUORATE_CHECK_TOKEN_FILE
              value: /etc/quorate/secrets/check-token
            - name: QUORATE_ADMIN_TOKEN_FILE
              value: /etc/quorate/secrets/admin-token
            # For preStop, and for `kubectl exec quorate-0 -- quorate ...`.
            - name: QUORATE_TOKEN_FILE
              value: /etc/quorate/secrets/admin-token
            - name: QUORATE_LOG_FORMAT
              value: json
          ports:
            - name: api
              containerPort: 7400
            - name: peer
              containerPort: 7500
          # A node loads its whole ledger before it answers. This allows it 10 minutes.
          startupProbe:
            httpGet:
              path: /healthz
              port: api
            periodSeconds: 2
            failureThreshold: 300
            terminationGracePeriodSeconds: 30
          # Never /readyz: a restart does not bring a quorum back.
          livenessProbe:
            httpGet:
              path: /healthz
              port: api
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
            terminationGracePeriodSeconds: 30
          readinessProbe:
            httpGet:
              path: /readyz
              port: api
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          lifecycle:
            # An update stops a ready pod even while another is down, so this waits until the others
            # have a quorum. In the delay, the Service stops sending requests here.
            preStop:
              exec:
                command: [quorate, pre-stop, --delay=5s]
          resources:
            requests:
              cpu: "1"
              memory: 1Gi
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
      volumes:
        - name: policy
          configMap:
            name: quorate
        - name: secrets
          secret:
            secretName: "quorate"
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi

# Three nodes, for Kubernetes 1.30 or later. docs/deployment.md says how to make the image, the
# Secret `quorate` and the ConfigMap `quorate`.
apiVersion: v1
kind: Service
metadata:
  name: quorate
  labels:
    app.kubernetes.io/name: quorate
spec:
  selector:
    app.kubernetes.io/name: quorate
  ports:
    - name: api
      port: 7400
      targetPort: api
---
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
  # Under that policy, a rolling update stops a ready pod even while another is down, which takes the
  # quorum. After a change of the template, run `roll`, which heeds the disruption budget.
  updateStrategy:
    type: OnDelete
    # Lets `kubectl apply` change a set that has had rolling updates.
    rollingUpdate: null
  selector:
    matchLabels:
      app.kubernetes.io/name: quorate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: quorate
    spec:
      automountServiceAccountToken: false
      # The Services above would set QUORATE_PORT and the like, which Quorate reads as flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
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
          # Replace this with the name under which you pushed the image.
          image: quorate:0.2.0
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
            # For `kubectl exec quorate-0 -- quorate ...`.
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
          # Never /readyz: a restart does not bring a quorum back.
          livenessProbe:
            httpGet:
              path: /healthz
              port: api
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: api
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          lifecycle:
            # The Service stops sending requests here before the node stops taking them.
            preStop:
              sleep:
                seconds: 5
          # No limits: throttling delays heartbeats, and all nodes would run out of memory together.
          resources:
            requests:
              cpu: "1"
              memory: 1Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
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
            secretName: quorate
            defaultMode: 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi

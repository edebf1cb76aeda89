{{- if eq .Values.wiring "own-scheduler" }}
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: v1
kind: ServiceAccount
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:kube-scheduler
subjects:
- kind: ServiceAccount
  name: berth-scheduler
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-volume-scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:volume-scheduler
subjects:
- kind: ServiceAccount
  name: berth-scheduler
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler-authentication
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
- kind: ServiceAccount
  name: berth-scheduler
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
  namespace: {{ toJson .Release.Namespace }}
rules:
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - berth-scheduler
  resources:
  - leases
  verbs:
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
  namespace: {{ toJson .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth-scheduler
subjects:
- kind: ServiceAccount
  name: berth-scheduler
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: v1
data:
  scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    clientConnection:
      burst: 500
      qps: 300
    extenders:
    - enableHTTPS: true
      filterVerb: filter
      ignorable: {{ toJson (or (dig "berth" "shadow" false .Values.config) (dig "berth" "gateFailOpen" false .Values.config)) }}
      nodeCacheCapable: true
      preemptVerb: preempt
      prioritizeVerb: prioritize
      tlsConfig:
        caFile: /etc/berth-tls/ca.crt
        certFile: /etc/berth-tls/tls.crt
        keyFile: /etc/berth-tls/tls.key
      urlPrefix: https://berth.{{ .Release.Namespace }}.svc:9443/extender
      weight: 3
    kind: KubeSchedulerConfiguration
    leaderElection:
      resourceName: berth-scheduler
      resourceNamespace: {{ toJson .Release.Namespace }}
    percentageOfNodesToScore: 100
    profiles:
    - schedulerName: berth
kind: ConfigMap
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
  namespace: {{ toJson .Release.Namespace }}
spec:
  replicas: {{ toJson .Values.scheduler.replicas }}
  selector:
    matchLabels:
      app.kubernetes.io/component: scheduler
      app.kubernetes.io/name: berth
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
    type: RollingUpdate
  template:
    metadata:
      annotations:
        berth.dev/config-digest: {{ toJson (toPrettyJson .Values.config | sha256sum) }}
      labels:
        app.kubernetes.io/component: scheduler
        app.kubernetes.io/name: berth
    spec:
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - podAffinityTerm:
              labelSelector:
                matchLabels:
                  app.kubernetes.io/component: scheduler
                  app.kubernetes.io/name: berth
              topologyKey: kubernetes.io/hostname
            weight: 100
      containers:
      - command:
        - kube-scheduler
        - --config=/etc/berth/scheduler.yaml
        - --bind-address=$(POD_IP)
        env:
        - name: POD_IP
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: status.podIP
        image: {{ toJson (.Values.scheduler.image | default (print "registry.k8s.io/kube-scheduler:" (regexFind "^v[0-9.]+" .Capabilities.KubeVersion.Version))) }}
        imagePullPolicy: {{ toJson .Values.imagePullPolicy }}
        livenessProbe:
          failureThreshold: 6
          httpGet:
            path: /livez
            port: 10259
            scheme: HTTPS
          periodSeconds: 10
          timeoutSeconds: 5
        name: scheduler
        readinessProbe:
          failureThreshold: 5
          httpGet:
            path: /readyz
            port: 10259
            scheme: HTTPS
          periodSeconds: 2
          timeoutSeconds: 5
        resources: {{ toJson .Values.scheduler.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/berth
          name: config
          readOnly: true
        - mountPath: /etc/berth-tls
          name: tls
          readOnly: true
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.server.nodeSelector }}
      priorityClassName: system-cluster-critical
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: berth-scheduler
      tolerations: {{ toJson .Values.server.tolerations }}
      volumes:
      - configMap:
          name: berth-scheduler
        name: config
      - name: tls
        secret:
          secretName: berth-scheduler-tls
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler
  namespace: {{ toJson .Release.Namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/component: scheduler
      app.kubernetes.io/name: berth
  unhealthyPodEvictionPolicy: AlwaysAllow
{{- end }}

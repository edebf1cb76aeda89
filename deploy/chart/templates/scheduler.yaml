{{- include "berth.defaults" . -}}
{{- if (eq .Values.wiring "own-scheduler") }}
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: v1
kind: ServiceAccount
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-scheduler
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-bindings
rules:
- apiGroups:
  - ""
  resources:
  - pods/binding
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-bindings
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-bindings
subjects:
- kind: ServiceAccount
  name: berth
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
{{- if .Values.openshift.enabled }}
- apiGroups:
  - security.openshift.io
  resourceNames:
  - nonroot-v2
  resources:
  - securitycontextconstraints
  verbs:
  - use
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
    {{- range $key, $value := (omit .Values.scheduler.config "featureGates" "apiVersion" "extenders" "kind" "leaderElection" "percentageOfNodesToScore" "profiles") }}
    {{ toJson $key }}: {{ toJson $value }}
    {{- end }}
    apiVersion: kubescheduler.config.k8s.io/v1
    extenders:
    {{- range $key, $value := (.Values.scheduler.config).extenders }}
    - {{ toJson $value }}
    {{- end }}
    - enableHTTPS: true
      filterVerb: filter
      ignorable: {{ toJson (or (.Values.config.berth).shadow (.Values.config.berth).gateFailOpen false) }}
      nodeCacheCapable: true
      preemptVerb: preempt
      prioritizeVerb: prioritize?relative
      tlsConfig:
        caFile: /etc/berth-tls/ca.crt
        certFile: /etc/berth-tls/tls.crt
        keyFile: /etc/berth-tls/tls.key
      urlPrefix: https://berth.{{ .Release.Namespace }}.svc:9443/extender
      weight: 3
    {{- if (not (or (or (.Values.config.berth).shadow (.Values.config.berth).gateFailOpen false) (.Values.scheduler.config).extenders (not (or (not .Values.scheduler.image) (not (.Values.scheduler.config).profiles))))) }}
    - bindVerb: bind
      enableHTTPS: true
      ignorable: true
      nodeCacheCapable: true
      tlsConfig:
        caFile: /etc/berth-tls/ca.crt
        certFile: /etc/berth-tls/tls.crt
        keyFile: /etc/berth-tls/tls.key
      urlPrefix: https://berth.{{ .Release.Namespace }}.svc:9443/extender
    {{- end }}
    kind: KubeSchedulerConfiguration
    leaderElection:
      {{- range $key, $value := (or (.Values.scheduler.config).leaderElection (dict)) }}
      {{ toJson $key }}: {{ toJson $value }}
      {{- end }}
      resourceName: berth-scheduler
      resourceNamespace: {{ toJson .Release.Namespace }}
    percentageOfNodesToScore: 100
    profiles:
    {{- range $key, $value := (or (.Values.scheduler.config).profiles (list (dict))) }}
    - {{ toJson (mergeOverwrite (deepCopy $value) (dict "schedulerName" "berth")) }}
    {{- end }}
kind: ConfigMap
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-scheduler
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
      {{- with (mergeOverwrite (deepCopy .Values.scheduler.podAnnotations) (dict "berth.dev/config-digest" (sha256sum (toPrettyJson .Values.config)) "berth.dev/scheduler-config-digest" (sha256sum (toPrettyJson .Values.scheduler.config)))) }}
      annotations: {{ toJson . }}
      {{- end }}
      labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) .Values.scheduler.podLabels (dict "app.kubernetes.io/component" "scheduler" "app.kubernetes.io/name" "berth")) }}
    spec:
      {{- with .Values.scheduler.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      containers:
      - args:
        - --config=/etc/berth/scheduler.yaml
        - --bind-address=$(POD_IP)
        {{- range $key, $value := (.Values.scheduler.config).featureGates }}
        - {{ toJson (printf "%v%v%v%v" "--feature-gates=" $key "=" $value) }}
        {{- end }}
        {{- range $key, $value := .Values.scheduler.extraArgs }}
        - {{ toJson $value }}
        {{- end }}
        command:
        - kube-scheduler
        env:
        - name: POD_IP
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: status.podIP
        {{- range $key, $value := .Values.scheduler.env }}
        - {{ toJson $value }}
        {{- end }}
        image: {{ toJson (or .Values.scheduler.image (printf "%v%v" "registry.k8s.io/kube-scheduler:" (or .Values.scheduler.version (include "berth.kubernetesVersion" .)))) }}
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
        securityContext: {{ toJson .Values.scheduler.securityContext }}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /etc/berth
          name: config
          readOnly: true
        - mountPath: /etc/berth-tls
          name: tls
          readOnly: true
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with (or .Values.scheduler.nodeSelector .Values.server.nodeSelector) }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.scheduler.priorityClassName }}
      priorityClassName: {{ toJson . }}
      {{- end }}
      securityContext: {{ toJson .Values.scheduler.podSecurityContext }}
      serviceAccountName: berth-scheduler
      {{- with (or .Values.scheduler.tolerations .Values.server.tolerations) }}
      tolerations: {{ toJson . }}
      {{- end }}
      {{- with .Values.scheduler.topologySpreadConstraints }}
      topologySpreadConstraints: {{ toJson . }}
      {{- end }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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

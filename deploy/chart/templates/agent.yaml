{{- include "berth.defaults" . -}}
{{- if .Values.agent.enabled }}
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: v1
kind: ServiceAccount
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-agent
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-agent
rules:
- apiGroups:
  - ""
  resources:
  - nodes
  - pods
  verbs:
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - nodereports
  verbs:
  - get
  - list
  - watch
  - create
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-agent
subjects:
- kind: ServiceAccount
  name: berth-agent
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-agent
  namespace: {{ toJson .Release.Namespace }}
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - patch
  - delete
{{- if .Values.openshift.enabled }}
- apiGroups:
  - security.openshift.io
  resourceNames:
  - privileged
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
  name: berth-agent
  namespace: {{ toJson .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth-agent
subjects:
- kind: ServiceAccount
  name: berth-agent
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-agent
  namespace: {{ toJson .Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: agent
      app.kubernetes.io/name: berth
  template:
    metadata:
      {{- with .Values.agent.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
      labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) .Values.agent.podLabels (dict "app.kubernetes.io/component" "agent" "app.kubernetes.io/name" "berth")) }}
    spec:
      {{- with .Values.agent.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      containers:
      - args:
        - agent
        - --node-name=$(NODE_NAME)
        - --namespace={{ .Release.Namespace }}
        - --host-root=/host
        - --sysfs=/host/sys
        - {{ toJson (printf "%v%v" "--kubelet-dir=/host" .Values.agent.kubeletDir) }}
        {{- if .Values.agent.kubeletConfig }}
        - {{ toJson (printf "%v%v" "--kubelet-config=/host" .Values.agent.kubeletConfig) }}
        {{- end }}
        {{- if .Values.agent.kubeletConfigDir }}
        - {{ toJson (printf "%v%v" "--kubelet-config-dir=/host" .Values.agent.kubeletConfigDir) }}
        {{- end }}
        {{- range $key, $value := .Values.agent.extraArgs }}
        - {{ toJson $value }}
        {{- end }}
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: spec.nodeName
        {{- range $key, $value := .Values.agent.env }}
        - {{ toJson $value }}
        {{- end }}
        image: {{ toJson (required "set image to the one that you built from deploy/Dockerfile" .Values.image) }}
        imagePullPolicy: {{ toJson .Values.imagePullPolicy }}
        name: agent
        resources: {{ toJson .Values.agent.resources }}
        securityContext: {{ toJson .Values.agent.securityContext }}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /host
          mountPropagation: HostToContainer
          name: host
          readOnly: true
      hostPID: true
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.agent.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.agent.priorityClassName }}
      priorityClassName: {{ toJson . }}
      {{- end }}
      securityContext: {{ toJson .Values.agent.podSecurityContext }}
      serviceAccountName: berth-agent
      {{- with .Values.agent.tolerations }}
      tolerations: {{ toJson . }}
      {{- end }}
      volumes:
      - hostPath:
          path: /
        name: host
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
{{- end }}

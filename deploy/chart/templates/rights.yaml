{{- include "berth.defaults" . -}}
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: v1
kind: ServiceAccount
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-metrics-reader
rules:
- nonResourceURLs:
  - /metrics
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth
rules:
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - ""
  resources:
  - pods/status
  verbs:
  - patch
- apiGroups:
  - ""
  resources:
  - pods/eviction
  - events
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - nodes
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - ""
  resources:
  - resourcequotas
  verbs:
  - list
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - nodereports
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  - resourceclaims
  - resourceclaimtemplates
  - resourceslices
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  verbs:
  - get
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims/binding
  - resourceclaims/status
  verbs:
  - patch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - resourceflavors
  - topologies
  - workloads
  verbs:
  - list
  - watch
- apiGroups:
  - authentication.k8s.io
  resources:
  - tokenreviews
  verbs:
  - create
- apiGroups:
  - authorization.k8s.io
  resources:
  - subjectaccessreviews
  verbs:
  - create
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - mutatingwebhookconfigurations
  verbs:
  - list
  - watch
- apiGroups:
  - admissionregistration.k8s.io
  resources:
  - validatingwebhookconfigurations
  verbs:
  - list
  - watch
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - list
  - watch
- apiGroups:
  - apiregistration.k8s.io
  resources:
  - apiservices
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth
subjects:
- kind: ServiceAccount
  name: berth
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth
  namespace: {{ toJson .Release.Namespace }}
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  - watch
  - create
  - update
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - create
  - patch
{{- if .Values.openshift.enabled }}
- apiGroups:
  - security.openshift.io
  resourceNames:
  - {{ toJson (ternary "hostnetwork-v2" "nonroot-v2" .Values.server.hostNetwork) }}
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
  name: berth
  namespace: {{ toJson .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth
subjects:
- kind: ServiceAccount
  name: berth
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-webhooks
rules:
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - berth-placement
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-webhooks
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-webhooks
subjects:
- kind: ServiceAccount
  name: berth
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-certificates
  namespace: {{ toJson .Release.Namespace }}
rules:
- apiGroups:
  - ""
  resourceNames:
  - berth-tls
  - berth-scheduler-tls
  - berth-gate
  resources:
  - secrets
  verbs:
  - get
  - list
  - watch
  - update
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-certificates
  namespace: {{ toJson .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: berth-certificates
subjects:
- kind: ServiceAccount
  name: berth
  namespace: {{ toJson .Release.Namespace }}

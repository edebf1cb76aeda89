{{- if (dig "berth" "queueing" true .Values.config) }}
# Generated from src/install. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-queueing
rules:
- apiGroups:
  - ""
  resources:
  - namespaces
  - limitranges
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - node.k8s.io
  resources:
  - runtimeclasses
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - cohorts
  - localqueues
  - provisioningrequestconfigs
  - workloadpriorityclasses
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - admissionchecks
  - clusterqueues
  - resourceflavors
  - topologies
  verbs:
  - get
  - list
  - watch
  - patch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - admissionchecks/status
  - clusterqueues/status
  - cohorts/status
  - localqueues/status
  - workloads/status
  verbs:
  - patch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - batch
  resources:
  - jobs/status
  verbs:
  - patch
- apiGroups:
  - batch
  resources:
  - jobs/finalizers
  verbs:
  - update
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads/finalizers
  verbs:
  - update
- apiGroups:
  - autoscaling.x-k8s.io
  resources:
  - provisioningrequests
  verbs:
  - get
  - list
  - watch
  - create
  - delete
- apiGroups:
  - ""
  resources:
  - podtemplates
  verbs:
  - get
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-queueing
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-queueing
subjects:
- kind: ServiceAccount
  name: berth
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-queueing-webhooks
rules:
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - berth-queueing
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  verbs:
  - patch
- apiGroups:
  - admissionregistration.k8s.io
  resourceNames:
  - berth-default-queue
  - berth-leader-only
  resources:
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  verbs:
  - get
  - create
  - patch
- apiGroups:
  - coordination.k8s.io
  resourceNames:
  - "*"
  resources:
  - leases
  verbs:
  - get
- apiGroups:
  - apiextensions.k8s.io
  resourceNames:
  - admissionchecks.kueue.x-k8s.io
  - clusterqueues.kueue.x-k8s.io
  - localqueues.kueue.x-k8s.io
  - workloads.kueue.x-k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - patch
- apiGroups:
  - apiregistration.k8s.io
  resourceNames:
  - v1beta1.visibility.kueue.x-k8s.io
  - v1beta2.visibility.kueue.x-k8s.io
  resources:
  - apiservices
  verbs:
  - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-queueing-webhooks
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: berth-queueing-webhooks
subjects:
- kind: ServiceAccount
  name: berth
  namespace: {{ toJson .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-authentication
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
- kind: ServiceAccount
  name: berth
  namespace: {{ toJson .Release.Namespace }}
{{- end }}

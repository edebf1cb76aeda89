{{- include "berth.defaults" . -}}
{{- if (ne (.Values.config.berth).queueing false) }}
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      rbac.kueue.x-k8s.io/batch-admin: "true"
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-batch-admin-role
---
aggregationRule:
  clusterRoleSelectors:
  - matchLabels:
      rbac.kueue.x-k8s.io/batch-user: "true"
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-batch-user-role
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-clusterqueue-editor-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - clusterqueues
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - clusterqueues/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-clusterqueue-viewer-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - clusterqueues
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - clusterqueues/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-cohort-editor-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - cohorts
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - cohorts/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-cohort-viewer-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - cohorts
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - cohorts/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-localqueue-editor-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - localqueues
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - localqueues/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-localqueue-viewer-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - localqueues
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - localqueues/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-resourceflavor-editor-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - resourceflavors
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - resourceflavors/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-resourceflavor-viewer-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - resourceflavors
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - resourceflavors/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-topology-editor-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - topologies
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - topologies/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-topology-viewer-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - topologies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - topologies/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-workload-editor-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-workload-viewer-role
rules:
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-queuepolicy-editor-role
rules:
- apiGroups:
  - berth.dev
  resources:
  - queuepolicies
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - berth.dev
  resources:
  - queuepolicies/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-queuepolicy-viewer-role
rules:
- apiGroups:
  - berth.dev
  resources:
  - queuepolicies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - queuepolicies/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-reservation-editor-role
rules:
- apiGroups:
  - berth.dev
  resources:
  - reservations
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - berth.dev
  resources:
  - reservations/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-reservation-viewer-role
rules:
- apiGroups:
  - berth.dev
  resources:
  - reservations
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - reservations/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-history-viewer-role
rules:
- apiGroups:
  - berth.dev
  resources:
  - historypages
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-cluster-history-viewer-role
rules:
- apiGroups:
  - berth.dev
  resources:
  - clusterhistorypages
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-job-editor-role
rules:
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - batch
  resources:
  - jobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-job-viewer-role
rules:
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-leaderworkerset-editor-role
rules:
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-leaderworkerset-viewer-role
rules:
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-jobset-editor-role
rules:
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-jobset-viewer-role
rules:
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-mpijob-editor-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-mpijob-viewer-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-jaxjob-editor-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-jaxjob-viewer-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-paddlejob-editor-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - paddlejobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - paddlejobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-paddlejob-viewer-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - paddlejobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - paddlejobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-pytorchjob-editor-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-pytorchjob-viewer-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-tfjob-editor-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - tfjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - tfjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-tfjob-viewer-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - tfjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - tfjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-xgboostjob-editor-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - xgboostjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - xgboostjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-xgboostjob-viewer-role
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - xgboostjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - xgboostjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-trainjob-editor-role
rules:
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-trainjob-viewer-role
rules:
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-raycluster-editor-role
rules:
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ray.io
  resources:
  - rayclusters/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-raycluster-viewer-role
rules:
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ray.io
  resources:
  - rayclusters/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-rayjob-editor-role
rules:
- apiGroups:
  - ray.io
  resources:
  - rayjobs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ray.io
  resources:
  - rayjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-rayjob-viewer-role
rules:
- apiGroups:
  - ray.io
  resources:
  - rayjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ray.io
  resources:
  - rayjobs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-rayservice-editor-role
rules:
- apiGroups:
  - ray.io
  resources:
  - rayservices
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ray.io
  resources:
  - rayservices/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-rayservice-viewer-role
rules:
- apiGroups:
  - ray.io
  resources:
  - rayservices
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ray.io
  resources:
  - rayservices/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-appwrapper-editor-role
rules:
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-appwrapper-viewer-role
rules:
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-sparkapplication-editor-role
rules:
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-sparkapplication-viewer-role
rules:
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-pending-workloads-cq-viewer-role
rules:
- apiGroups:
  - visibility.kueue.x-k8s.io
  resources:
  - clusterqueues/pendingworkloads
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "rbac.kueue.x-k8s.io/batch-admin" "true" "rbac.kueue.x-k8s.io/batch-user" "true") (dict "app.kubernetes.io/name" "berth")) }}
  name: kueue-pending-workloads-lq-viewer-role
rules:
- apiGroups:
  - visibility.kueue.x-k8s.io
  resources:
  - localqueues/pendingworkloads
  verbs:
  - get
  - list
  - watch
{{- end }}

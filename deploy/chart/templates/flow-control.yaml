{{- include "berth.defaults" . -}}
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth
spec:
  limited:
    lendablePercent: 75
    limitResponse:
      queuing:
        handSize: 4
        queueLengthLimit: 200
        queues: 16
      type: Queue
    nominalConcurrencyShares: 60
  type: Limited
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-scheduler
spec:
  limited:
    lendablePercent: 75
    limitResponse:
      queuing:
        handSize: 4
        queueLengthLimit: 200
        queues: 16
      type: Queue
    nominalConcurrencyShares: 60
  type: Limited
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-leases
spec:
  distinguisherMethod:
    type: ByUser
  matchingPrecedence: 150
  priorityLevelConfiguration:
    name: leader-election
  rules:
  - resourceRules:
    - apiGroups:
      - coordination.k8s.io
      clusterScope: true
      namespaces:
      - "*"
      resources:
      - leases
      verbs:
      - "*"
    subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: berth
        namespace: {{ toJson .Release.Namespace }}
    - kind: ServiceAccount
      serviceAccount:
        name: berth-scheduler
        namespace: {{ toJson .Release.Namespace }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-agent
spec:
  distinguisherMethod:
    type: ByUser
  matchingPrecedence: 450
  priorityLevelConfiguration:
    name: node-high
  rules:
  - resourceRules:
    - apiGroups:
      - "*"
      clusterScope: true
      namespaces:
      - "*"
      resources:
      - "*"
      verbs:
      - "*"
    subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: berth-agent
        namespace: {{ toJson .Release.Namespace }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-bindings
spec:
  distinguisherMethod:
    type: ByUser
  matchingPrecedence: 840
  priorityLevelConfiguration:
    name: berth-scheduler
  rules:
  - resourceRules:
    - apiGroups:
      - ""
      clusterScope: true
      namespaces:
      - "*"
      resources:
      - pods/binding
      verbs:
      - "*"
    subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: berth
        namespace: {{ toJson .Release.Namespace }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth
spec:
  distinguisherMethod:
    type: ByUser
  matchingPrecedence: 850
  priorityLevelConfiguration:
    name: berth
  rules:
  - resourceRules:
    - apiGroups:
      - "*"
      clusterScope: true
      namespaces:
      - "*"
      resources:
      - "*"
      verbs:
      - "*"
    subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: berth
        namespace: {{ toJson .Release.Namespace }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-scheduler
spec:
  distinguisherMethod:
    type: ByUser
  matchingPrecedence: 850
  priorityLevelConfiguration:
    name: berth-scheduler
  rules:
  - resourceRules:
    - apiGroups:
      - "*"
      clusterScope: true
      namespaces:
      - "*"
      resources:
      - "*"
      verbs:
      - "*"
    subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: berth-scheduler
        namespace: {{ toJson .Release.Namespace }}

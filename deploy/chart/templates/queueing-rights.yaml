{{- include "berth.defaults" . -}}
{{- if (ne (.Values.config.berth).queueing false) }}
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  - ""
  resources:
  - persistentvolumeclaims
  - persistentvolumes
  verbs:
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
  - patch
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
  - patch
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
- apiGroups:
  - berth.dev
  resources:
  - historypages
  - clusterhistorypages
  verbs:
  - get
  - list
  - create
  - update
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
- apiGroups:
  - berth.dev
  resources:
  - jobkinds
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - berth.dev
  resources:
  - jobkinds/status
  verbs:
  - patch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - delete
{{- if (or (has "batch/job" (.Values.config.integrations).frameworks) (not (.Values.config.integrations).frameworks)) }}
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
  - jobs/finalizers
  verbs:
  - update
- apiGroups:
  - batch
  resources:
  - jobs/status
  verbs:
  - patch
{{- end }}
{{- if (or (has "pod" (.Values.config.integrations).frameworks) (has "deployment" (.Values.config.integrations).frameworks) (has "statefulset" (.Values.config.integrations).frameworks) (has "leaderworkerset.x-k8s.io/leaderworkerset" (.Values.config.integrations).frameworks)) }}
- apiGroups:
  - ""
  resources:
  - pods
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - pods/finalizers
  verbs:
  - update
{{- end }}
{{- if (has "deployment" (.Values.config.integrations).frameworks) }}
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - deployments/finalizers
  verbs:
  - update
- apiGroups:
  - apps
  resources:
  - replicasets
  verbs:
  - get
  - list
  - watch
{{- end }}
{{- if (has "statefulset" (.Values.config.integrations).frameworks) }}
- apiGroups:
  - apps
  resources:
  - statefulsets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - statefulsets/finalizers
  verbs:
  - update
{{- end }}
{{- if (has "leaderworkerset.x-k8s.io/leaderworkerset" (.Values.config.integrations).frameworks) }}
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
  - leaderworkersets/finalizers
  verbs:
  - update
- apiGroups:
  - apps
  resources:
  - statefulsets
  verbs:
  - get
  - list
  - watch
{{- end }}
{{- if (has "jobset.x-k8s.io/jobset" (.Values.config.integrations).frameworks) }}
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets/finalizers
  verbs:
  - update
{{- end }}
{{- if (has "kubeflow.org/mpijob" (.Values.config.integrations).frameworks) }}
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs/finalizers
  verbs:
  - update
{{- end }}
{{- if (has "kubeflow.org/jaxjob" (.Values.config.integrations).frameworks) }}
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs/finalizers
  verbs:
  - update
{{- end }}
{{- if (has "kubeflow.org/paddlejob" (.Values.config.integrations).frameworks) }}
- apiGroups:
  - kubeflow.org
  resources:
  - paddlejobs
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - paddlejobs/finalizers
  verbs:
  - update
{{- end }}
{{- if (has "kubeflow.org/pytorchjob" (.Values.config.integrations).frameworks) }}
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs/finalizers
  verbs:
  - update
{{- end }}
{{- if (has "kubeflow.org/tfjob" (.Values.config.integrations).frameworks) }}
- apiGroups:
  - kubeflow.org
  resources:
  - tfjobs
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - tfjobs/finalizers
  verbs:
  - update
{{- end }}
{{- if (has "kubeflow.org/xgboostjob" (.Values.config.integrations).frameworks) }}
- apiGroups:
  - kubeflow.org
  resources:
  - xgboostjobs
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - xgboostjobs/finalizers
  verbs:
  - update
{{- end }}
{{- if (has "trainer.kubeflow.org/trainjob" (.Values.config.integrations).frameworks) }}
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs/finalizers
  verbs:
  - update
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainingruntimes
  - clustertrainingruntimes
  verbs:
  - get
{{- end }}
{{- if (or (has "ray.io/raycluster" (.Values.config.integrations).frameworks) (has "ray.io/rayservice" (.Values.config.integrations).frameworks)) }}
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - ray.io
  resources:
  - rayclusters/finalizers
  verbs:
  - update
{{- end }}
{{- if (has "ray.io/rayjob" (.Values.config.integrations).frameworks) }}
- apiGroups:
  - ray.io
  resources:
  - rayjobs
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - ray.io
  resources:
  - rayjobs/finalizers
  verbs:
  - update
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  verbs:
  - get
  - list
  - watch
{{- end }}
{{- if (has "ray.io/rayservice" (.Values.config.integrations).frameworks) }}
- apiGroups:
  - ray.io
  resources:
  - rayservices
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - ray.io
  resources:
  - rayservices/finalizers
  verbs:
  - update
{{- end }}
{{- if (has "workload.codeflare.dev/appwrapper" (.Values.config.integrations).frameworks) }}
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers/finalizers
  verbs:
  - update
{{- end }}
{{- if (has "sparkoperator.k8s.io/sparkapplication" (.Values.config.integrations).frameworks) }}
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - get
  - list
  - watch
  - patch
  - delete
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications/finalizers
  verbs:
  - update
{{- end }}
{{- if (or (has "workload.codeflare.dev/appwrapper" (.Values.config.integrations).frameworks) (.Values.config.integrations).externalFrameworks) }}
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - statefulsets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
  - list
  - watch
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
  - jaxjobs
  verbs:
  - get
  - list
  - watch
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
  - pytorchjobs
  verbs:
  - get
  - list
  - watch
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
  - xgboostjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - get
  - list
  - watch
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
  - rayjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ray.io
  resources:
  - rayservices
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - replicasets
  verbs:
  - get
  - list
  - watch
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  - berth-charged-to
  - berth-deposed-leader
  resources:
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  verbs:
  - get
  - create
  - patch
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
  - create
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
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

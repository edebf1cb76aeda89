# The rights that `berth serve` and `berth agent` need. Apply it after `berth manifests`, which makes the namespace.
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth}
rules:
  # Placement. berth patches only annotations on pods and nodes.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [berth.dev], resources: [nodereports], verbs: [list, watch]}
  # Queues.
  - {apiGroups: [""], resources: [namespaces, limitranges], verbs: [get, list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
  - apiGroups: [kueue.x-k8s.io]
    resources: [cohorts, localqueues, provisioningrequestconfigs, workloadpriorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks, clusterqueues, resourceflavors, topologies]
    verbs: [get, list, watch, patch]
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [get, list, watch, create, patch, delete]}
  - apiGroups: [kueue.x-k8s.io]
    resources: [admissionchecks/status, clusterqueues/status, cohorts/status, localqueues/status, workloads/status]
    verbs: [patch]
  # Jobs. Updating finalizers is the right to be named as a blocking owner.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [batch], resources: [jobs/status], verbs: [patch]}
  - {apiGroups: [batch], resources: [jobs/finalizers], verbs: [update]}
  # The ProvisioningRequest admission check.
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads/finalizers], verbs: [update]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [podtemplates], verbs: [get, create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth}
subjects: [{kind: ServiceAccount, name: berth, namespace: berth-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth, namespace: berth-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
  # Snapshots of wrong predictions.
  - {apiGroups: [""], resources: [configmaps], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth, namespace: berth-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth}
subjects: [{kind: ServiceAccount, name: berth, namespace: berth-system}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: berth-agent, namespace: berth-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-agent}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
  - {apiGroups: [berth.dev], resources: [nodereports], verbs: [get, list, watch, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-agent}
subjects: [{kind: ServiceAccount, name: berth-agent, namespace: berth-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: berth-agent, namespace: berth-system}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: berth-agent, namespace: berth-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: berth-agent}
subjects: [{kind: ServiceAccount, name: berth-agent, namespace: berth-system}]

# A member of the team vision, who may submit jobs and see pods in that namespace alone.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: researcher
  namespace: vision
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: researcher-submit
  namespace: vision
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kueue-batch-user-role}
subjects: [{kind: ServiceAccount, name: researcher, namespace: vision}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: researcher-view
  namespace: vision
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: researcher, namespace: vision}]

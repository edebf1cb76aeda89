apiVersion: berth.dev/v1
kind: JobKind
metadata: {name: simulations.example.com}   # the name of the CRD
spec:
  group: example.com
  version: v1
  kind: Simulation
  plural: simulations
  suspend: {path: spec.paused}
  podSets:
    - {name: coordinator, template: spec.coordinator}
    - {name: solver, template: spec.solver, count: self.spec.solvers}
  active: self.status.pods > 0
  ready: self.status.phase == 'Running'
  succeeded: self.status.phase == 'Done'
  failed: self.status.phase == 'Crashed'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-simulations}
rules:
  - {apiGroups: [example.com], resources: [simulations], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [example.com], resources: [simulations/finalizers], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-simulations}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-simulations}
subjects: [{kind: ServiceAccount, name: berth, namespace: berth-system}]

# Adds 40 spot CPUs to the cohort. A queue can borrow only flavors that it lists, so team-a lists spot with a
# quota of 0. Its waiting Jobs are then admitted on spot, even while no such node exists.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: spot
spec:
  nodeLabels:
    pool: spot
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: spot-pool
spec:
  cohortName: teams
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: spot
          resources:
            - name: cpu
              nominalQuota: 40
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: team-a
spec:
  cohortName: teams
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: on-demand
          resources:
            - name: cpu
              nominalQuota: 10
              borrowingLimit: 5
        - name: spot
          resources:
            - name: cpu
              nominalQuota: 0

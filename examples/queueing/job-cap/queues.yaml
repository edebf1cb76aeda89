# The resource `jobs` counts 1 for each running job, whatever its size. capped has 5 and borrows the 1 of spare.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: on-demand
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: slots
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: capped
spec:
  cohortName: capped-teams
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [jobs]
      flavors:
        - name: slots
          resources:
            - name: jobs
              nominalQuota: 5
    - coveredResources: [cpu]
      flavors:
        - name: on-demand
          resources:
            - name: cpu
              nominalQuota: 100
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: spare
spec:
  cohortName: capped-teams
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [jobs]
      flavors:
        - name: slots
          resources:
            - name: jobs
              nominalQuota: 1
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: capped
  namespace: default
spec:
  clusterQueue: capped

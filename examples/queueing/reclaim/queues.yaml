# experiments has 40 CPUs and may borrow 20. production lends what it does not use, and takes it back when needed.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: on-demand
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: experiments
spec:
  cohortName: company
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: on-demand
          resources:
            - name: cpu
              nominalQuota: 40
              borrowingLimit: 20
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: production
spec:
  cohortName: company
  namespaceSelector: {}
  preemption:
    reclaimWithinCohort: Any
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: on-demand
          resources:
            - name: cpu
              nominalQuota: 30
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: experiments
  namespace: default
spec:
  clusterQueue: experiments
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: production
  namespace: default
spec:
  clusterQueue: production

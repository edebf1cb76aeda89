# A queue of 100 CPUs with time limits and a budget, in which one user runs at most three jobs.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: on-demand
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: shared-lab
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu]
      flavors:
        - name: on-demand
          resources:
            - name: cpu
              nominalQuota: 100
---
apiVersion: berth.dev/v1
kind: QueuePolicy
metadata:
  name: shared-lab
spec:
  runTime: {default: 4h, max: 48h}
  perUser:
    fairShare: true
    maxRunning: {jobs: 3}
    maxPending: 20
  priorityClasses: []
  budget: {period: Month, resourceHours: {cpu: 5000}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: shared-lab
  namespace: default
spec:
  clusterQueue: shared-lab

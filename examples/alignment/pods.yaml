# Four pods that each want their GPU beside their 4 CPUs. `berth dev --profile dra` has a node for them.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.example.com}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations:
        berth.dev/numa: single
    spec:
      restartPolicy: Never
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: one-gpu}
      containers:
        - name: train
          image: registry.k8s.io/pause:3.10
          resources:
            limits: {cpu: 4, memory: 1Gi}
            claims: [{name: gpu}]

apiVersion: example.com/v1
kind: Simulation
metadata:
  name: weather
  labels: {kueue.x-k8s.io/queue-name: main}
spec:
  solvers: 4
  coordinator:
    spec:
      containers: [{name: coordinator, image: example.com/simulate:1, resources: {requests: {cpu: 100m}}}]
  solver:
    spec:
      containers: [{name: solver, image: example.com/simulate:1, resources: {requests: {cpu: 200m}}}]

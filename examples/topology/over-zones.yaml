# The pods are divided evenly over the zones, and each zone's share is packed into one block.
apiVersion: batch/v1
kind: Job
metadata:
  name: over-zones
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  template:
    metadata:
      annotations:
        berth.dev/spread-topology: topology.kubernetes.io/zone
        kueue.x-k8s.io/podset-required-topology: example.com/block
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            requests: {cpu: 100m, memory: 64Mi}

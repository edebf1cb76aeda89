# Within speech's own quota. Apply it after the others, and vision's sweep, which started last, is preempted for it.
apiVersion: batch/v1
kind: Job
metadata:
  name: deadline
  namespace: speech
  labels:
    kueue.x-k8s.io/queue-name: main
spec:
  completionMode: Indexed
  parallelism: 3
  completions: 3
  template:
    metadata:
      annotations:
        kueue.x-k8s.io/podset-required-topology: example.com/rack
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {cpu: 4, memory: 8Gi, nvidia.com/gpu: 4}

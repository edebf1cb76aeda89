# Each pod gets its GPU and its CPUs from one NUMA node, even where the kubelet's policy is only best-effort.
apiVersion: batch/v1
kind: Job
metadata:
  name: aligned-gpus
  labels:
    kueue.x-k8s.io/queue-name: training
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        berth.dev/numa: single
        kueue.x-k8s.io/podset-preferred-topology: kubernetes.io/hostname
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3600"]
          resources:
            limits: {cpu: 4, memory: 64Mi, nvidia.com/gpu: 1}

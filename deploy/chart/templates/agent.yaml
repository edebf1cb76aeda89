# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: apps/v1
kind: DaemonSet
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-agent
  namespace: {{ toJson .Release.Namespace }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/component: agent
      app.kubernetes.io/name: berth
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/name: berth
    spec:
      containers:
      - args:
        - agent
        - --node-name=$(NODE_NAME)
        - --namespace={{ .Release.Namespace }}
        - --host-root=/host
        - --sysfs=/host/sys
        - --kubelet-dir=/host{{ .Values.agent.kubeletDir }}
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef:
              apiVersion: v1
              fieldPath: spec.nodeName
        image: {{ toJson (required "set image to the one that you built from deploy/Dockerfile" .Values.image) }}
        imagePullPolicy: {{ toJson .Values.imagePullPolicy }}
        name: agent
        resources: {{ toJson .Values.agent.resources }}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - mountPath: /host
          mountPropagation: HostToContainer
          name: host
          readOnly: true
      hostPID: true
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.agent.nodeSelector }}
      priorityClassName: system-node-critical
      securityContext:
        runAsUser: 0
        seLinuxOptions:
          type: spc_t
        seccompProfile:
          type: RuntimeDefault
      serviceAccountName: berth-agent
      tolerations:
      - operator: Exists
      volumes:
      - hostPath:
          path: /
        name: host
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate

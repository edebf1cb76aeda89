{{- include "berth.defaults" . -}}
{{- if (eq .Values.certificates "cert-manager") }}
# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-self-signed
  namespace: {{ toJson .Release.Namespace }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-ca
  namespace: {{ toJson .Release.Namespace }}
spec:
  commonName: berth-ca
  duration: 87600h
  isCA: true
  issuerRef:
    name: berth-self-signed
  privateKey:
    algorithm: ECDSA
    rotationPolicy: Never
  secretName: berth-ca
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-ca
  namespace: {{ toJson .Release.Namespace }}
spec:
  ca:
    secretName: berth-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-tls
  namespace: {{ toJson .Release.Namespace }}
spec:
  commonName: berth-tls
  dnsNames:
  - berth.{{ .Release.Namespace }}.svc
  - berth-conversion.{{ .Release.Namespace }}.svc
  issuerRef:
    name: berth-ca
  privateKey:
    algorithm: ECDSA
  secretName: berth-tls
  usages:
  - digital signature
  - server auth
  - client auth
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  labels: {{ toJson (mergeOverwrite (deepCopy .Values.commonLabels) (dict "app.kubernetes.io/name" "berth")) }}
  name: berth-scheduler-tls
  namespace: {{ toJson .Release.Namespace }}
spec:
  commonName: berth-scheduler-tls
  issuerRef:
    name: berth-ca
  privateKey:
    algorithm: ECDSA
  secretName: berth-scheduler-tls
  usages:
  - digital signature
  - client auth
{{- end }}

# Generated from src/manifests. To refresh: BERTH_BLESS=1 cargo test --lib shipped
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-self-signed
  namespace: berth-system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-ca
  namespace: berth-system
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
  labels:
    app.kubernetes.io/name: berth
  name: berth-ca
  namespace: berth-system
spec:
  ca:
    secretName: berth-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  labels:
    app.kubernetes.io/name: berth
  name: berth-tls
  namespace: berth-system
spec:
  commonName: berth-tls
  dnsNames:
  - berth.berth-system.svc
  - berth-conversion.berth-system.svc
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
  labels:
    app.kubernetes.io/name: berth
  name: berth-scheduler-tls
  namespace: berth-system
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

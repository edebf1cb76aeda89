# A made-up kind, as its own operator would install it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: simulations.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Simulation, plural: simulations}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}

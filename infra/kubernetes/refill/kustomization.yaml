# Turns refill on, and grants its rights. Name this folder under `components` in ../kustomization.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rbac.yaml]
patches:
  - target: {kind: Deployment, name: zonal-ri}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --refill}
  # So that the watchdog can cancel a refill that nobody is following.
  - target: {kind: ClusterRole, name: zonal-ri-watchdog}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, patch]}}

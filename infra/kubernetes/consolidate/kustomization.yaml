# Turns --consolidate on, and grants its rights. Name it after `refill` under `components` in ../kustomization.yaml.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rbac.yaml]
patches:
  - target: {kind: Deployment, name: zonal-ri}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --consolidate}
  # So that the watchdog can take sync's taints off, unless `consolidate --apply` is using them.
  - target: {kind: ClusterRole, name: zonal-ri-watchdog}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}}
      - op: add
        path: /rules/-
        value: {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [zonal-ri-moves], verbs: [get]}

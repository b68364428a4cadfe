apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rbac.yaml, deployment.yaml, watchdog.yaml]
namespace: zonal-ri
# Uncomment this to have running pods moved into idle slots. See docs/moving.md.
# With [refill, consolidate], any move that pays is made. See docs/moving.md.
# components: [refill]

# Set the image and these three values.
images:
  - name: zonal-ri
    newName: YOUR_REGISTRY/zonal-ri
    newTag: 0.1.0
configMapGenerator:
  - name: zonal-ri
    literals:
      - ZONAL_RI_TABLE=YOUR_TABLE
      - ZONAL_RI_CLUSTER=YOUR_CLUSTER
      - AWS_DEFAULT_REGION=YOUR_REGION

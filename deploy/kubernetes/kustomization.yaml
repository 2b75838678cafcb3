# The Secrets weir-environment, weir-passwords and weir-tls are yours to make: see docs/deploying.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: weir

resources:
  - run-default.yaml
  - run-big.yaml
  - scheduler.yaml
  - executors.yaml
  - network-policy.yaml

images:
  - {name: weir, newName: registry.example.com/weir, newTag: 0.1.0}

# Their names end in a hash, so a change replaces the pods that use them.
configMapGenerator:
  - name: weir-project
    files: [project.sql]
  - name: weir-settings
    literals:
      - WEIR_LAKE=s3://example/lake
      - WEIR_LOG_FORMAT=json

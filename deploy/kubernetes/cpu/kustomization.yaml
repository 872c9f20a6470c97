apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../gpu
images:
  - {name: gradwire, newTag: cpu}
patches:
  - path: deployment.yaml
  - path: autoscaler.yaml

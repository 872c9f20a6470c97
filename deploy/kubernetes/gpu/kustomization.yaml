apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gradwire
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
  - autoscaler.yaml

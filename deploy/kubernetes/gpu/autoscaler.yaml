apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: gradwire
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: gradwire}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    # The rate of gradwire_busy_seconds_total, which a metrics adapter must serve. See docs/deploy.md.
    - type: Pods
      pods:
        metric: {name: gradwire_busy}
        target: {type: AverageValue, averageValue: 700m}
  behavior:
    # The clients of a pod that goes must upload their pins again.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}

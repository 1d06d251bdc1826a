# Two tiers of Collectors: balancers take the apps' telemetry, and samplers each see whole traces.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: otel-agents

resources:
  - namespace.yaml
  - balancer.yaml
  - sampler.yaml
  - ../../collector

images:
  - name: otel/opentelemetry-collector-contrib
    newTag: 0.165.0

configMapGenerator:
  - name: otel-collector-settings
    literals:
      # jaeger, tempo or both
      - ROUTE=jaeger
      - JAEGER_ENDPOINT=jaeger:14317
      - TEMPO_ENDPOINT=tempo:4317
      - SAMPLING_PERCENT=10
      - SAMPLERS_HOSTNAME=otel-samplers
      - COLLECTOR_HOST=0.0.0.0

patches:
  - path: collector-pod.yaml
    target: {kind: StatefulSet}

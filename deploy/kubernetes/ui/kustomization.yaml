# The pages of `otel-agents ui`. Build deploy/example.Dockerfile, push it to your registry, and name it here.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: otel-agents

resources:
  - ui.yaml

images:
  - name: otel-agents
    newName: registry.example/otel-agents
    newTag: latest

configMapGenerator:
  - name: otel-agents-ui-settings
    literals:
      # The query service of Jaeger or Tempo.
      - BACKEND_URL=http://jaeger:16686

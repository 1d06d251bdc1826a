# Offers these files to deploy/kubernetes: Kustomize reads no file outside a kustomization's own folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: otel-collector-files
    files: [base.yaml, both.yaml, jaeger.yaml, sampling.yaml, scale-out.yaml, tempo.yaml]

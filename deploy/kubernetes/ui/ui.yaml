# The pages have no login, so they listen on the pod's loopback. `kubectl port-forward` reaches that, and so does a
# proxy with a login that you add to this pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: otel-agents-ui
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: otel-agents-ui}
  template:
    metadata:
      labels: {app.kubernetes.io/name: otel-agents-ui}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would make variables out of Service names, which could clash with the command's.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ui
          image: otel-agents
          args: [ui, --from, $(BACKEND_URL)]
          envFrom:
            - configMapRef: {name: otel-agents-ui-settings}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: downloads, mountPath: /tmp}
      volumes:
        - name: downloads
          emptyDir: {}

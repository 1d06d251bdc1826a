# What the two tiers share. Both are StatefulSets, so that a replaced pod finds its queue again.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: each-tier
spec:
  podManagementPolicy: Parallel
  template:
    spec:
      automountServiceAccountToken: false
      # Kubernetes would make variables out of Service names, which could clash with the Collector's.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: collector
          image: otel/opentelemetry-collector-contrib
          envFrom:
            - configMapRef: {name: otel-collector-settings}
          ports:
            - {name: otlp-grpc, containerPort: 4317}
            - {name: otlp-http, containerPort: 4318}
            - {name: telemetry, containerPort: 8888}
            - {name: metrics, containerPort: 8889}
            - {name: health, containerPort: 13133}
          readinessProbe:
            httpGet: {path: /, port: health}
          livenessProbe:
            httpGet: {path: /, port: health}
            initialDelaySeconds: 30
          # Keep COLLECTOR_MEMORY_MIB, 1600 by default, at about 80% of the limit.
          resources:
            requests: {cpu: 250m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: files, mountPath: /etc/otel-agents, readOnly: true}
            - {name: queue, mountPath: /var/lib/otelcol}
      volumes:
        - name: files
          configMap: {name: otel-collector-files}
  volumeClaimTemplates:
    - metadata: {name: queue}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}

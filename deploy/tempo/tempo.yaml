# One Tempo 3 on a local disk. docs/scale.md says when to move to object storage.
server:
  http_listen_port: 3200
  # A whole trace crosses Tempo's own gRPC links when it is read.
  grpc_server_max_recv_msg_size: 104857600
  grpc_server_max_send_msg_size: 104857600

querier:
  frontend_worker:
    grpc_client_config:
      # The querier hands a trace to the frontend as a gRPC client, whose limit is separate from the server's.
      max_send_msg_size: 104857600

# By default a search leaves out the last 30 seconds, in case Tempo is behind with reading from Kafka. There is no Kafka
# here. The two settings go together: without the cutoff, the check for lag would fail searches that reach the present.
query_frontend:
  query_end_cutoff: 0s
live_store:
  fail_on_high_lag: false

distributor:
  receivers:
    otlp:
      protocols:
        grpc:
          endpoint: 0.0.0.0:4317
          max_recv_msg_size_mib: 16
  # No limit. The default cuts attributes at 2,048 bytes, which leaves a patch as broken JSON.
  max_attribute_bytes: 0

storage:
  trace:
    backend: local
    wal:
      path: /var/tempo/wal
    local:
      path: /var/tempo/blocks

# The scheduler and the worker each have a retention setting. Keep the two equal.
backend_scheduler:
  provider:
    compaction:
      compaction:
        block_retention: 720h
backend_worker:
  compaction:
    block_retention: 720h

overrides:
  defaults:
    global:
      # The default, 5 MB, drops the later spans of a run with a large state.
      max_bytes_per_trace: 50000000

usage_report:
  reporting_enabled: false

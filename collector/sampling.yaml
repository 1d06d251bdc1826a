# Overlay, added to a route: keep every trace with a violation, a gate that acted, a hazard, an error or a stuck
# run, and a share of the rest.
processors:
  tail_sampling:
    # Releases a trace at its first match, so it is in the back end by the time its alert arrives.
    sampling_strategy: span-ingest
    # Counts from a trace's first span. A run that outlasts it loses the spans held until then.
    decision_wait: ${env:SAMPLING_WAIT:-15m}
    # Off by default: a run in the background outlives the root span of the request that started it.
    decision_wait_after_root_received: ${env:SAMPLING_WAIT_AFTER_ROOT:-0s}
    # More than fits in memory. Reaching this evicts traces silently, while the memory limiter raises an alert.
    num_traces: 2000000
    # There is no cache of drops, so that a late violation is still judged.
    decision_cache:
      sampled_cache_size: 500000
    policies:
      - name: violation
        type: boolean_attribute
        boolean_attribute: {key: otel_agents.violated, value: true}
      - name: verdict
        type: string_attribute
        string_attribute: {key: otel_agents.invariant.verdict, values: [violated, error]}
      # A gate also shuts, or is waived, on a verdict of `unknown`.
      - name: shut_gate
        type: boolean_attribute
        boolean_attribute: {key: otel_agents.invariant.enforced, value: true}
      - name: passed_gate
        type: string_attribute
        string_attribute: {key: otel_agents.invariant.action, values: [approved, waived]}
      - name: hazard
        type: boolean_attribute
        boolean_attribute: {key: otel_agents.has_hazards, value: true}
      - name: stuck
        type: boolean_attribute
        boolean_attribute: {key: otel_agents.progress.stuck, value: true}
      - name: error
        type: status_code
        status_code: {status_codes: [ERROR]}
      - name: share
        type: probabilistic
        probabilistic:
          sampling_percentage: ${env:SAMPLING_PERCENT:-10}

service:
  pipelines:
    traces:
      processors: [memory_limiter, tail_sampling]

version: 1
name: the urgent traffic only just fits
input: {link: LV-SF, headroom: 100, demand: 1.0, seed: 3}
expect:
  must_run: [merge, validate_sla, apply_plan]
  must_not_run: [escalate_to_human]
baseline: [[coordinator], [dal, lv, nyc, sf], [merge], [validate_sla], [apply_plan]]

version: 1
name: Las Vegas is in a maintenance window, and the plan is approved
input: {link: NYC-DAL, headroom: 100, maintenance: [lv], seed: 8}
resume: [approve]
expect:
  must_run: [merge, validate_sla, apply_plan, escalate_to_human]
baseline: [[coordinator], [dal, lv, nyc, sf], [merge], [escalate_to_human], [validate_sla], [apply_plan]]

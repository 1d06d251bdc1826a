# Every field of version 1. Later releases must go on reading this file.
version: 1
name: a refund that needs approval
description: A kept sample of the format.
input:
  $type: model
  $class: tests.regression.apps.Ticket
  customer:
    $type: model
    $class: tests.regression.apps.Customer
    name: Zoë 雷
    tier: {$type: enum, $class: "tests.regression.apps:Tier", name: GOLD, value: gold}
    since: {$type: date, value: "2020-02-29"}
  amount: {$type: decimal, value: "10.50"}
  tags: {$type: set, items: [refund, no]}
  reference: {$type: uuid, value: 00000000-0000-0000-0000-000000000007}
  opened: {$type: datetime, value: "2026-01-02T03:04:00+00:00"}
  messages:
    - {$type: message, $class: HumanMessage, content: "two\nlines: yes", id: "1"}
    - $type: message
      $class: AIMessage
      content: ""
      id: "2"
      tool_calls: [{name: look_up, args: {id: 7}, id: call-1, type: tool_call}]
    - {$type: message, $class: ToolMessage, content: found, id: "3", tool_call_id: call-1}
state:
  answers: []
context: {$type: dataclass, $class: tests.regression.apps.Desk, region: eu}
config:
  configurable: {model: small}
  recursion_limit: 20
resume:
  - {$type: model, $class: tests.regression.apps.Approval, by: ops}
  - false
stubs: {}
faults:
  - {kind: duplicate_write, node: ask, key: answers, probability: 0}
seed: 3
expect:
  invariants: []
  must_run: [read, ask]
  must_not_run: []
  may_stop: false
baseline: [[read], [ask]]

name: demo
pools:
  - {name: control, role: control-plane}
  - {name: workers}

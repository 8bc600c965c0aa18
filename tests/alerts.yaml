# For `promtool test rules`.
rule_files:
  - ../manifests/chart/files/alerts.yaml
tests:
  - interval: 1m
    input_series:
      - {series: 'aws_ccm_blocked_nodes{pod="a", reason="Throttled"}', values: 0 3x9}
      - {series: 'aws_ccm_blocked_nodes{pod="b", reason="Throttled"}', values: 0 3x9}
      - {series: 'running_managed_controllers{job="aws-ccm", pod="a"}', values: 1x9 0x9}
      - {series: 'running_managed_controllers{job="aws-ccm", pod="b"}', values: 0x19}
    alert_rule_test:
      - {eval_time: 4m, alertname: AwsCcmNodesBlocked, exp_alerts: []}
      - eval_time: 8m
        alertname: AwsCcmNodesBlocked
        exp_alerts:
          - exp_labels: {severity: warning, reason: Throttled}
            exp_annotations: {summary: 3 Nodes cannot be initialized (Throttled). Run aws-ccm explain on one.}
      - {eval_time: 8m, alertname: AwsCcmNoLeader, exp_alerts: []}
      - eval_time: 18m
        alertname: AwsCcmNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No aws-ccm replica is running its controllers. Look at the pods' logs.}
